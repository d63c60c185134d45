"""Pure decisions: who may call what, under which conditions and limits. This package does no I/O."""

from sayso.policy.facts import EarlierCall, Facts, Verdict
from sayso.policy.policy import Policy
from sayso.policy.rule import GRANTABLE, Limit, Rule
from sayso.policy.ruling import Ruling

__all__ = ["GRANTABLE", "EarlierCall", "Facts", "Limit", "Policy", "Rule", "Ruling", "Verdict"]
