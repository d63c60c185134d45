"""Pure decisions: who may call what, under which conditions and limits. This package does no I/O."""

from sayso.policy.evaluation import Evaluation, Risks, evaluate
from sayso.policy.facts import EarlierCall, Facts, Verdict
from sayso.policy.policy import Policy
from sayso.policy.rule import GRANTABLE, Limit, Rule
from sayso.policy.ruling import Ruling

__all__ = [
    "GRANTABLE",
    "EarlierCall",
    "Evaluation",
    "Facts",
    "Limit",
    "Policy",
    "Risks",
    "Rule",
    "Ruling",
    "Verdict",
    "evaluate",
]
