"""Rules, and what a change to them would have done to the recorded calls."""

from dataclasses import dataclass

from pydantic import ConfigDict

from sayso.core.json import JsonObject
from sayso.policy import Rule
from sayso.server.api.basics import Admin, Body, CurrentProject, Name, Version, api_router
from sayso.services import replay, rules
from sayso.services.replay import ReplayView
from sayso.services.rules import PolicyView

router = api_router("policy")


def _as_written(schema: JsonObject) -> None:
    """Make the documented schema that of a rule as people write it."""
    del schema["properties"]["origin"]
    schema["required"].remove("match")


class RuleBody(Rule):
    """The keys of `[[rules]]` in `sayso.toml`."""

    model_config = ConfigDict(defer_build=False, json_schema_extra=_as_written)


class RuleChanges(Body):
    set: tuple[RuleBody, ...] = ()
    """Rules to store, each in place of a stored one with its source and pattern."""
    add: tuple[RuleBody, ...] = ()
    """Rules to store beside the others."""
    unset: tuple[str, ...] = ()
    """The stored rules to remove, each by its id or by a label such as `shop.refund`."""


@dataclass(frozen=True)
class RuleId:
    id: str


@router.get("/policy")
async def get_policy(project: CurrentProject, principal: Admin) -> PolicyView:
    """Lists the rules of `sayso.toml` and of the store. `/tools` shows their effect on each tier."""
    return await rules.get_policy(project, principal)


@router.post("/policy/rules", status_code=201)
async def add_rule(project: CurrentProject, principal: Admin, rule: RuleBody) -> RuleId:
    """Stores one more rule. The other rules for the same tools stay in force."""
    return RuleId(await rules.add(project, principal, rule))


@router.put("/policy/rules", status_code=204)
async def set_rule(
    project: CurrentProject, principal: Admin, rule: RuleBody, version: Version, id: Name = None
) -> None:
    """Stores a rule in place of the one with this `id`, or else of the only one with the same source and pattern."""
    await rules.put(project, principal, rule, rule_id=id or None, version=version)


@router.delete("/policy/rules/{rule:path}", status_code=204)
async def unset_rule(project: CurrentProject, principal: Admin, rule: str, version: Version) -> None:
    """Removes a stored rule: by its id, or by its label `source.operation` if no other stored rule has that label."""
    await rules.remove_named(project, principal, rule, version)


@router.post("/policy/replay")
async def replay_policy(project: CurrentProject, principal: Admin, body: RuleChanges) -> ReplayView:
    """Judges every recorded call with the change and without it, and lists the differences. Nothing is stored."""
    return await replay.of_stored_rules(project, principal, put=body.set, add=body.add, remove=body.unset)
