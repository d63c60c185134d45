"""The agents that were made on a runtime, by name.

An application may build an agent for each request, each holding another customer's client. So a name stands for an
agent only while all that were made under it have the very same tools.
"""

import inspect
import os
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from sayso.core.errors import ConfigError, nearest
from sayso.core.events import RunStarted
from sayso.core.json import fingerprint
from sayso.core.operation import Operation
from sayso.core.state import RunState
from sayso.runtime.profile import HasProfile, Profile
from sayso.tools.declare import DECLARATION_ATTRIBUTE

UNNAMED = "agent"
"""What the worklog calls an agent that was given no name."""

_serials: weakref.WeakKeyDictionary[Operation, str] = weakref.WeakKeyDictionary()


def serial_of(operation: Operation) -> str:
    """Returns an id that no other tool has, in any process. Two instances of one class have different ids."""
    return _serials.get(operation) or _serials.setdefault(operation, os.urandom(8).hex())


def instance_of_tool(operation: Operation, shared: Mapping[str, Operation]) -> str | None:
    """Returns the id of an object or a closure that an agent brought, since each may hold another tenant's data.

    Returns None for any other tool, such as one of `shared`, which are the runtime's.
    """
    origin = operation.origin
    if inspect.isfunction(origin) and DECLARATION_ATTRIBUTE in vars(origin):  # `tool` wraps each function in a closure
        origin = getattr(origin, "__wrapped__", origin)
    stateless = inspect.isclass(origin) or (inspect.isfunction(origin) and not origin.__closure__)
    return None if stateless or shared.get(operation.full_name) is operation else serial_of(operation)


@dataclass
class _Registration:
    """The agents that were made under one name for one owner."""

    latest: HasProfile
    ambiguous: bool = False


class AgentRegistry:
    """Finds agents by name. A project sets `load`, which makes a stored agent on first use, or returns None."""

    def __init__(self) -> None:
        self._names: dict[str, dict[str | None, _Registration]] = {}
        self._id = os.urandom(6).hex()
        self.load: Callable[[str], HasProfile | None] = lambda _: None

    def register(self, agent: HasProfile) -> None:
        profile = agent.profile
        entry = self._names.setdefault(profile.name or "", {}).setdefault(profile.owner, _Registration(agent))
        entry.ambiguous = entry.ambiguous or not _are_alike(entry.latest.profile, profile)
        entry.latest = agent

    def forget(self, name: str) -> None:
        """Drops the agents of a name, as when a stored one is changed or removed."""
        self._names.pop(name, None)

    def latest(self, name: str | None, owner: str | None) -> HasProfile | None:
        """Returns any agent of that name, for what all of them have in common, such as a tool's schema."""
        entry = self._names.get(name or "", {}).get(owner)
        return entry.latest if entry else None

    def named(self, name: str) -> HasProfile | None:
        """Returns the one agent of this name. In a runtime without agents a name only labels a call, and gives None."""
        self.load(name)
        if not (owners := self._names.get(name)):
            if self._names:
                hint = nearest(name, self._names) or f" The agents are {', '.join(sorted(self._names)[:20])}."
                raise ConfigError(f"There is no agent {name!r}.{hint}")
            return None
        if len(owners) > 1:
            raise ConfigError(f"Several owners have an agent named {name!r}. Pass the agent itself.")
        (entry,) = owners.values()
        if entry.ambiguous:
            raise ConfigError(f"Several different agents are named {name!r}. Pass the agent itself.")
        return entry.latest

    def instance_of(self, profile: Profile) -> str | None:
        """Returns what a call's first event says of its agent: None if the name is enough to find the agent again."""
        entry = self._names.get(profile.name or "", {}).get(profile.owner)
        return None if entry and not entry.ambiguous and _are_alike(entry.latest.profile, profile) else self._id

    def of_run(self, run_id: str, start: RunStarted) -> HasProfile:
        """Returns the agent that a call was made for. Raises ConfigError unless exactly one agent fits."""
        name = start.caller.agent or ""
        self.load(name)
        if (entry := self._names.get(name, {}).get(start.caller.owner)) is None:
            raise ConfigError(f"The run {run_id} is a call for the agent {name!r}. Make that agent first.")
        if entry.ambiguous or start.agent_instance:
            raise ConfigError(
                f"The run {run_id} is a call for one of several agents named {name!r}. Make the agent of its user, "
                "and call `agent.resume` on that."
            )
        return entry.latest

    def unnamed_instance(self, profile: Profile, instructions: str) -> str:
        """Returns the text that tells an agent with no name from the others on this runtime."""
        tools = [serial_of(tool) if isinstance(tool, Operation) else str(tool) for tool in profile.tools]
        return f"{self._id} {fingerprint(tools, instructions)}"

    def is_another(self, start: RunStarted, instance: str | None) -> bool:
        """True if a different unnamed agent of this runtime started the run. Always False after a restart."""
        theirs = start.agent_instance or ""
        return instance is not None and theirs.startswith(f"{self._id} ") and theirs != instance


def require_own_run(profile: Profile, state: RunState) -> None:
    """Raises ConfigError unless the run is of an agent with this name and owner. An erased run is nobody's."""
    caller = state.start.caller
    if caller.agent != profile.name and not state.erased:
        whose = f"the agent {caller.agent!r}" if caller.agent else "no agent"
        raise ConfigError(f"The run {state.id} belongs to {whose}, and this is {profile.name!r}.")
    require_same_owner(profile, state)


def require_same_tool(profile: Profile, state: RunState) -> None:
    """Raises ConfigError if the call was for an object or a closure that this agent does not have.

    The only agent of its name in this process may still have been made for another customer than the call's.
    """
    serials = (serial_of(tool) for tool in profile.tools if isinstance(tool, Operation))
    if state.start.tool_instance and state.start.tool_instance not in serials:
        raise ConfigError(
            f"The run {state.id} is a call of an object that was given to another agent named {profile.name!r}, as "
            "before a restart. Make the agent of its user, and call `agent.resume` on that."
        )


def require_same_owner(profile: Profile, state: RunState) -> None:
    """Raises ConfigError unless the run belongs to this profile's owner."""
    if state.start.caller.owner != profile.owner and not state.erased:
        mine = "has none" if profile.owner is None else f"works for {profile.owner!r}"
        raise ConfigError(f"The run {state.id} belongs to another owner: this agent {mine}.")


def _are_alike(one: Profile, other: Profile) -> bool:
    def parts(profile: Profile) -> tuple[object, ...]:
        return profile.tools, profile.without, profile.tiers, profile.shields

    return one is other or parts(one) == parts(other)
