"""What a decision is made from, and what it comes to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from sayso.core.json import Json, JsonObject
from sayso.core.values import Caller


@dataclass(frozen=True)
class EarlierCall:
    """A call that succeeded earlier in the run. A condition sees it as `tool`, `args` and `content`."""

    tool: str
    """`source.operation`."""
    arguments: JsonObject
    content: Json


@dataclass(frozen=True)
class Facts:
    """One call, as conditions and limits see it."""

    args: JsonObject
    """Validated, with defaults filled in."""
    caller: Caller
    results: Sequence[EarlierCall] = ()
    """Needed only if the ruling `reads_results`."""
    tool: str | None = None
    """Given only for a call of another tool than the ruling's, which the same limit counts."""

    def for_each_agent(self) -> Sequence["Facts"]:
        """The call as its own agent's, and as that of each agent that called this one."""
        if not self.caller.via:
            return (self,)
        agents = (self.caller.agent, *self.caller.via)
        return [replace(self, caller=replace(self.caller, agent=agent, via=())) for agent in agents]


@dataclass(frozen=True)
class Verdict:
    """A decision, the rule that made it, and a sentence for a person or a model."""

    effect: Literal["allow", "ask", "deny"]
    rule: str
    reason: str
