"""The Policy page, a rule's form, and its replay."""

from fastapi import Response

from sayso.core.errors import NotFound
from sayso.server.api import policy, tools
from sayso.server.api.basics import Admin
from sayso.server.ui.rendering import TheScreen, page_router

router = page_router()


@router.get("/policy")
async def policy_page(screen: TheScreen, admin: Admin) -> Response:
    found = await policy.get_policy(screen.app_state, admin)
    sources = await tools.list_sources(screen.app_state, admin)
    return await screen.page(
        "policy", policy=found, tools=await tools.list_tools(screen.app_state, admin), sources=sources
    )


@router.get("/policy/rule")
async def rule_page(screen: TheScreen, admin: Admin, id: str = "", tool: str = "", label: str = "") -> Response:
    """The stored rule with this `id`, or a new one for a `tool`. A `label` opens its one stored rule, if it has one."""
    rules, (source, _, operation) = (
        (await policy.get_policy(screen.app_state, admin)).rules,
        (tool or label).partition("."),
    )
    found = [each for each in rules if each.stored and (each.id == id if id else each.label == label)]
    if id and not found:
        raise NotFound("This rule has been removed.")
    stored = found[0] if len(found) == 1 else None
    rule = stored.rule if stored else {"source": source, "operation": operation}
    name = stored.label if stored else tool or label
    values = {
        "rule": rule,
        "stored": stored,
        "others": [each for each in rules if each.label == name and each != stored],
    }
    if not (sources := sorted(screen.app_state.runtime.catalog.names)):
        raise NotFound("A rule is about a source's tools, and there is no source yet. Declare one in sayso.toml.")
    return await screen.page("rule", sources=sources, tools=await tools.list_tools(screen.app_state, admin), **values)


@router.post("/policy/replay")
async def replay_part(
    screen: TheScreen,
    admin: Admin,
    rule: policy.RuleBody | None = None,
    unset: str = "",
    replaces: str = "",
    version: str = "",
) -> Response:
    proposal = policy.Proposal(add=(rule,) if rule else (), unset=tuple(filter(None, (unset, replaces))))
    return await screen.part(
        "replay", replay=await policy.replay_policy(screen.app_state, admin, proposal), unset=unset, version=version
    )
