"""The Policy page, a rule's form, and its replay."""

from fastapi import Response

from sayso.core.errors import NotFound
from sayso.server.api.basics import Admin
from sayso.server.api.policy import RuleBody
from sayso.server.ui.rendering import CurrentPage, page_router
from sayso.services import replay, rules, sources, tools

router = page_router()


@router.get("/policy")
async def policy_page(ctx: CurrentPage, admin: Admin) -> Response:
    project = ctx.project
    return await ctx.render(
        "policy",
        policy=await rules.get_policy(project, admin),
        sources=await sources.listing(project, admin),
        tools=(await tools.listing(project, admin)).tools,
    )


@router.get("/policy/rule")
async def rule_page(ctx: CurrentPage, admin: Admin, id: str = "", tool: str = "", label: str = "") -> Response:
    """Show the form for the stored rule with this `id`, or for a new rule about a `tool`.

    A `label` opens the stored rule with that label if there is exactly one, and otherwise a new rule.
    """
    in_force = (await rules.get_policy(ctx.project, admin)).rules
    found = [each for each in in_force if each.stored and (each.id == id if id else each.label == label)]
    if id and not found:
        raise NotFound("This rule has been removed.")
    if not (source_names := sources.names(ctx.project, admin)):
        raise NotFound("A rule is about a source's tools, and there is no source yet. Declare one in sayso.toml.")
    stored = found[0] if len(found) == 1 else None
    name = stored.label if stored else tool or label
    source, _, operation = name.partition(".")
    return await ctx.render(
        "rule",
        rule=stored.rule if stored else {"source": source, "operation": operation},
        stored=stored,
        others=[each for each in in_force if each.label == name and each != stored],
        sources=source_names,
        tools=(await tools.listing(ctx.project, admin)).tools,
    )


@router.post("/policy/replay")
async def replay_part(
    ctx: CurrentPage,
    admin: Admin,
    rule: RuleBody | None = None,
    unset: str = "",
    replaces: str = "",
    version: str = "",
) -> Response:
    removed = [name for name in (unset, replaces) if name]
    result = await replay.of_stored_rules(ctx.project, admin, add=[rule] if rule else [], remove=removed)
    return await ctx.render_fragment("replay", replay=result, unset=unset, version=version)
