"""Writing rules, and what a set of them comes to."""

import gc
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.core.errors import ConfigError
from sayso.core.values import Caller, Severity, Tier
from sayso.policy import Facts, Policy, Rule
from sayso.policy.rule import Limit, LimitKeys, RuleKeys
from tests.policy.samples import operation, rule

FLOORS = {
    None: set(),
    "read-only": {"reader", "editor", "operator"},
    "mutating-recoverable": {"editor", "operator"},
    "destructive": {"operator"},
}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"severty": "x"}, "no key 'severty'. Did you mean 'severity'"),
        ({"severity": "harmless"}, "none of read-only"),
        ({"severity": "destructive", "tier_grants": ["editor"]}, "cannot be granted to editor, only to operator"),
        ({"source": "*"}, "cannot be a glob"),
        ({"operation": " "}, "operation"),
        ({"operation": "r*", "requires_approval": False}, "Only an exact rule"),
        ({"operation": "r*", "idempotent": True}, "Only an exact rule"),
        ({"operation": "r?", "untrusted": False}, "Only an exact rule"),
        ({"match": "glob", "after_untrusted": "allow"}, "Only an exact rule"),
        ({"operation": "r*", "timeout": 5}, "Only an exact rule"),
        ({"timeout": "soon"}, "not a duration"),
        ({"deny_when": "args.cents >"}, "deny_when: .* not valid CEL"),
        ({"deny_when": ""}, "not valid CEL"),
        ({"approve_when": "arg.cents > 1"}, "Did you mean 'args'"),
        ({"deny_when": "user.matches('(')"}, "not an RE2 pattern"),
        ({"limits": [{"max": 1, "pre": 1}]}, r"limits\[0\]: There is no key 'pre'. Did you mean 'per'"),
        ({"limits": [{"max": 1}]}, "'per' is missing"),
        ({"limits": [{"max": -1, "per": 1}]}, "greater than 0"),
        ({"limits": [{"max": 1.5, "per": 1}]}, "not a number of calls"),
        ({"limits": [{"max": 1, "per": 1, "by": "customer"}]}, "args.NAME"),
    ],
)
def test_a_wrong_rule_is_one_clear_line(keys, message):
    for make in (lambda keys: Rule(**keys), Rule.model_validate):
        with pytest.raises(ConfigError, match=message) as caught:
            make({"source": "shop", "operation": "refund", **keys})
        assert str(caught.value).startswith("Rule ") and "\n" not in str(caught.value)


def test_spelling_and_origin_do_not_change_a_rule():
    typed = rule("r*", severity="Read_Only", tier_grants="Operator, reader", origin="sayso.toml")
    clean = rule("r*", match="glob", severity="read-only", tier_grants=["reader", "operator"])
    assert {typed} == {clean} and Policy([typed]).version == Policy([clean]).version != Policy([rule()]).version
    assert "origin" not in typed.model_dump() and typed.label == "shop.r*"


@pytest.mark.parametrize(
    ("pattern", "name", "matches"),
    [
        ("get_*", "get_", True),
        ("get_*", "forget_it", False),
        ("*et", "get_it", False),
        ("g?t", "get", True),
        ("get*", "GET", False),
        ("[g]*", "get", False),
        ("[g]*", "[g]et", True),
        ("a.*", "abc", False),
        ("get*", "get\nit", True),
    ],
)
def test_a_glob_matches_the_whole_name(pattern, name, matches):
    rules = [rule(pattern), rule(pattern, source="other")]
    assert Policy(rules).unmatched([operation(name=name)]) == rules[matches:]


READ, WRITE, DESTROY = Severity


@pytest.mark.parametrize(
    ("declared", "rules", "severity", "grants", "by"),
    [
        (None, [], None, "", "default deny"),
        (None, [rule(tier_grants=["reader"])], None, "", "default deny"),
        (WRITE, [], WRITE, "editor operator", "code"),
        (DESTROY, [rule(severity=READ)], READ, "reader editor operator", "shop.refund"),
        (DESTROY, [rule("r*", severity=READ)], DESTROY, "operator", "code"),
        (WRITE, [rule("r*", severity=READ, tier_grants="reader,editor")], WRITE, "editor", "shop.r*"),
        (READ, [rule("r*", severity=WRITE)], WRITE, "editor operator", "shop.r*"),
        (None, [rule("*", severity=DESTROY), rule("r*", severity=WRITE)], WRITE, "editor operator", "shop.r*"),
        (None, [rule("refund*", severity=DESTROY), rule(severity=WRITE)], WRITE, "editor operator", "shop.refund"),
        (
            None,
            [rule("r*", severity=READ, tier_grants="editor"), rule("*d", severity=WRITE)],
            WRITE,
            "editor",
            "shop.*d",
        ),
        (None, [rule(severity=READ), rule("*", tier_grants=["operator"])], READ, "operator", "shop.refund"),
    ],
)
def test_classification(declared, rules, severity, grants, by):
    ruling = Policy(rules).ruling(operation(declared))
    assert (ruling.severity, ruling.grants, ruling.rule) == (severity, set(grants.split()), by)
    assert {*ruling.lost, ruling.winner} - {None} == {r for r in rules if r.severity}


def test_denials_explain_themselves():
    unknown = Policy().ruling(operation(None, name="it; rm"))
    assert "sayso tools set-operation shop 'it; rm' --severity" in unknown.authorize([Tier.OPERATOR]).reason
    assert unknown.judge(Facts({}, Caller())).effect == "deny"
    narrowed = Policy([rule("*", tier_grants=["operator"])]).ruling(operation())
    verdict = narrowed.authorize([Tier.READER])
    assert (verdict.rule, verdict.reason) == (
        "shop.*",
        "shop.refund is read-only and granted to operator, not to reader.",
    )
    assert narrowed.authorize([]).effect == "deny"


@pytest.mark.parametrize(
    ("code", "rules", "asks"),
    [
        (operation(WRITE), [], False),
        (operation(DESTROY), [], True),
        (operation(DESTROY, requires_approval=False), [], False),
        (operation(WRITE, requires_approval=False), [rule("*", severity=DESTROY)], True),
        (operation(DESTROY, requires_approval=True), [rule(requires_approval=False)], False),
        (operation(DESTROY, requires_approval=True), [rule(severity=READ)], True),
        (operation(READ), [rule(requires_approval=False), rule("*", requires_approval=True)], True),
    ],
)
def test_approval(code, rules, asks):
    ruling = Policy(rules).ruling(code)
    assert (ruling.requires_approval, ruling.judge(Facts({}, Caller())).effect) == (asks, "ask" if asks else "allow")


def test_only_an_exact_rule_loosens():
    def switches(*rules):
        ruling = Policy(rules).ruling(operation(idempotent=True, timeout=9))
        return (
            ruling.idempotent,
            ruling.untrusted,
            ruling.asks_after_untrusted,
            ruling.timeout,
            ruling.separate_approver,
        )

    strict = {"idempotent": False, "untrusted": True, "after_untrusted": "ask", "separate_approver": True}
    loose = rule(idempotent=True, untrusted=False, after_untrusted="allow", timeout="1m", separate_approver=False)
    assert switches() == (True, False, True, 9, False)
    assert switches(rule("*", **strict)) == (False, True, True, 9, True)
    assert switches(rule("*", **strict), loose) == (True, False, False, 60, True)
    assert switches(rule(**strict, timeout=5), loose) == (False, True, True, 5, True)


def test_a_ruling_is_cached_without_keeping_the_tool():
    policy, tool = Policy([rule(deny_when="args.cents > 1")]), operation()
    assert policy.ruling(tool) is policy.ruling(tool)
    gone = weakref.ref(tool)
    del tool
    gc.collect()
    assert gone() is None


SEVERITIES = st.sampled_from(list(FLOORS))
TIERS = st.sampled_from(list(Tier))


@st.composite
def rules(draw, patterns=("refund", "*", "r*", "*d", "ref*", "??????", "other"), severities=SEVERITIES):
    severity = draw(severities)
    return rule(
        draw(st.sampled_from(patterns)),
        severity=severity,
        tier_grants=draw(st.none() | st.sets(st.sampled_from(sorted(FLOORS[severity or "read-only"])))),
        requires_approval=draw(st.sampled_from([None, True])),
        deny_when=draw(st.sampled_from([None, None, "args.cents > 5"])),
        limits=draw(st.lists(st.fixed_dictionaries({"max": st.integers(1, 3), "per": st.just("1m")}), max_size=1)),
    )


RULES = st.lists(rules(), max_size=5)


@given(RULES, SEVERITIES)
def test_no_rules_grant_below_the_floor(written, declared):
    ruling = Policy(written).ruling(operation(declared))
    assert {tier for tier in Tier if ruling.authorize([tier]).effect == "allow"} <= FLOORS[ruling.severity]


def test_a_rule_that_skipped_validation_still_cannot_grant_below_the_floor():
    forged = rule(severity=DESTROY).model_copy(update={"tier_grants": tuple(Tier)})
    assert Policy([forged]).ruling(operation()).grants == {"operator"}


@given(RULES, SEVERITIES, TIERS, TIERS)
def test_a_ceiling_never_widens(written, declared, role, ceiling):
    ruling = Policy(written).ruling(operation(declared))
    assert ruling.authorize(Caller.tiers_of(role, ceiling)).effect in ("deny", ruling.authorize([role]).effect)


@given(RULES.flatmap(lambda written: st.tuples(st.just(written), st.permutations(written))), SEVERITIES)
def test_the_order_of_rules_does_not_matter(orders, declared):
    def outcome(written):
        ruling, facts = Policy(written).ruling(operation(declared)), Facts({"cents": 9}, Caller())
        return (
            Policy(written).version,
            ruling,
            ruling.judge(facts),
            ruling.reservations(facts),
            ruling.authorize(list(Tier)),
        )

    assert outcome(orders[0]) == outcome(orders[1])


@given(st.lists(rules(patterns=("*", "r*", "*d")), max_size=4), st.sampled_from(list(Severity)))
def test_globs_only_tighten_the_code(written, declared):
    before, after = (Policy(some).ruling(operation(declared)) for some in ([], written))
    assert after.grants <= before.grants and after.severity.rank >= before.severity.rank
    assert after.requires_approval >= before.requires_approval


@given(RULES, rules(severities=st.none()), SEVERITIES)
def test_a_restriction_never_loosens(written, restriction, declared):
    before, after = (Policy(some).ruling(operation(declared)) for some in (written, [*written, restriction]))
    order = ["allow", "ask", "deny"].index
    facts = Facts({"cents": 9}, Caller())
    assert after.grants <= before.grants and order(after.judge(facts).effect) >= order(before.judge(facts).effect)


@given(rules() | st.just(rule("a*", match="exact", timeout=3, tier_grants=[])))
def test_a_dump_reads_back(written):
    read = Rule.model_validate(written.model_dump(mode="json", exclude_defaults=True))
    assert read.model_dump() == written.model_dump()


def test_the_typed_keywords_are_the_fields():
    for model, keywords in (Rule, RuleKeys), (Limit, LimitKeys):
        assert list(keywords.__annotations__) == list(model.model_fields)
