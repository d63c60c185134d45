"""The one evaluation that the pipeline and replay share."""

import pytest

from sayso import Rule, tool
from sayso.core.values import Caller, Tier
from sayso.policy import Facts, Policy, Risks, evaluate
from sayso.policy.evaluation import is_policy_rule
from sayso.policy.ruling import CODE, DEFAULT_DENY
from sayso.tools import operations_of


def evaluated(severity="mutating-recoverable", tier="editor", cents=1, **keys):
    @tool(severity=severity)
    def pay(cents: int) -> None:
        """Pay."""

    rule = Rule(source="local", operation="pay", deny_when="args.cents > 100", approve_when="args.cents > 10", **keys)
    return evaluate(Policy([rule]).ruling(*operations_of(pay)), Facts({"cents": cents}, Caller((Tier(tier),))))


@pytest.mark.parametrize(
    ("given", "effect"), [({}, "allow"), ({"cents": 11}, "ask"), ({"cents": 101}, "deny"), ({"tier": "reader"}, "deny")]
)
def test_tiers_and_conditions_give_the_verdict(given, effect):
    assert evaluated(**given).outcome(Risks()).effect == effect


@pytest.mark.parametrize(
    ("given", "risks", "rules"),
    [
        ({}, Risks("a page"), ["untrusted"]),
        ({"severity": "read-only"}, Risks("a page"), []),
        ({"severity": "read-only"}, Risks("a page", invented_address=True), ["untrusted"]),
        ({}, Risks(uncertain_equal="c1", uncertain_other="c2"), ["doubt", "doubt"]),
        ({}, Risks(repeats="c1", succeeded="c2"), ["repeat"]),
        ({"repeats": "allow"}, Risks(repeats="c1"), []),
        ({"repeats": "allow"}, Risks(succeeded="c2"), ["repeat"]),
        ({"idempotent": True}, Risks(repeats="c1", succeeded="c2"), []),
        ({"cents": 11}, Risks("a page", repeats="c1"), ["local.pay", "untrusted", "repeat"]),
    ],
)
def test_each_risk_is_a_reason_to_ask(given, risks, rules):
    assert [reason.rule for reason in evaluated(**given).reasons_to_ask(risks)] == rules


def test_a_risk_does_not_turn_a_denial_into_a_request_for_approval():
    assert evaluated(cents=101).outcome(Risks("a page")).effect == "deny"


@pytest.mark.parametrize("rule", [CODE, DEFAULT_DENY, "files.get_*", "budget"])
def test_only_the_pipelines_own_refusals_are_not_policys(rule):
    assert is_policy_rule(rule) is (rule != "budget")
