"""The pages of tools and their sources."""

from asyncio import to_thread
from dataclasses import replace

from fastapi import Response

from sayso.core.diffs import highlighted
from sayso.core.errors import NotFound, SourceError
from sayso.server.api.basics import Admin, Name
from sayso.server.ui.rendering import CurrentPage, page_router
from sayso.services import agents, settings, sources, tools

router = page_router()


@router.get("/tools")
async def tools_page(ctx: CurrentPage) -> Response:
    project, principal = ctx.project, ctx.principal
    health = await sources.listing(project, principal) if principal.admin else []
    return await ctx.render("tools", tools=(await tools.listing(project, principal)).tools, sources=health)


@router.get("/tools/{tool:path}")
async def tool_page(ctx: CurrentPage, tool: str, owner: Name = None, agent: Name = None) -> Response:
    project, principal = ctx.project, ctx.principal
    info = await tools.get(project, principal, tool)
    found = await settings.get(project, principal, tool, owner=owner, agent=agent) if principal.admin else []
    if found:
        info = replace(info, description=await settings.description(project, principal, tool, owner=owner, agent=agent))
    return await ctx.render(
        "tool",
        tool=info,
        settings=found,
        agents=await to_thread(agents.listing, project, principal),
        through=await tools.agents_to_call_through(project, principal, tool),
        owner=owner,
        agent=agent,
    )


@router.get("/sources/{source}")
async def source_page(ctx: CurrentPage, admin: Admin, source: str) -> Response:
    project = ctx.project
    try:
        review = await sources.review(project, admin, source)
    except SourceError:  # the page says why the source is down
        review = None
    view = next((each for each in await sources.listing(project, admin) if each.name == source), None)
    if view is None:
        raise NotFound(f"There is no source {source[:100]!r}.")
    own = (await tools.listing(project, admin, source=source)).tools
    changes = [(change, highlighted(change.diff)) for change in review.changes] if review else []
    return await ctx.render("source", source=view, review=review, changes=changes, tools=own)


@router.get("/sources/{source}/classify")
async def classify_page(ctx: CurrentPage, admin: Admin, source: str) -> Response:
    return await ctx.render("classify", source=source, tools=await sources.unclassified(ctx.project, admin, source))
