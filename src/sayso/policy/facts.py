"""The input and the output of a decision."""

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
    """The earlier calls. Needed only if `Ruling.reads_results` is true."""
    tool: str | None = None
    """The called tool, if it is not the ruling's. A limit with a glob also counts past calls of other tools."""

    def for_each_agent(self) -> Sequence["Facts"]:
        """Return these facts once for the call's own agent, and once for each agent up its chain of callers."""
        if not self.caller.via:
            return (self,)
        agents = (self.caller.agent, *self.caller.via)
        return [replace(self, caller=replace(self.caller, agent=agent, via=())) for agent in agents]


@dataclass(frozen=True)
class Verdict:
    """A decision, the rule that made it, and a sentence for a person or a model."""

    effect: Literal["allow", "ask", "deny"]
    rule: str
    """A rule's label, such as `files.get_*`, or a fixed name, such as `default deny`. The worklog records it."""
    reason: str
