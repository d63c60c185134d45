"""The pages of tools and their sources."""

from asyncio import to_thread
from dataclasses import replace

from fastapi import Response

from sayso.core.diffs import marked
from sayso.core.errors import SourceError
from sayso.project import classifying
from sayso.project.checks import suggested_severity
from sayso.server import trials
from sayso.server.api import agents, settings, tools
from sayso.server.api.basics import Admin, Name
from sayso.server.ui.rendering import TheScreen, page_router

router = page_router()


@router.get("/tools")
async def tools_page(screen: TheScreen) -> Response:
    app_state, principal = screen.app_state, screen.principal
    sources = await tools.list_sources(app_state, principal) if principal.admin else []
    return await screen.page("tools", tools=await tools.list_tools(app_state, principal), sources=sources)


@router.get("/tools/{tool:path}")
async def tool_page(screen: TheScreen, tool: str, owner: Name = None, agent: Name = None) -> Response:
    app_state, principal = screen.app_state, screen.principal
    view, known = (
        await tools.get_tool(app_state, principal, tool),
        await to_thread(agents.list_agents, app_state, principal),
    )
    found = await settings.get_settings(app_state, principal, tool, owner, agent) if principal.admin else []
    if found:
        operation, config = await app_state.runtime.catalog.operation(tool), await app_state.runtime.catalog.config()
        whose = (await app_state.aagent(agent)).owner if agent else owner
        view = replace(view, description=settings.description_for(config, operation, whose or None, agent or None))
    through = [each.name for each in known] if principal.admin else await trials.agents_with(app_state, principal, tool)
    return await screen.page("tool", tool=view, settings=found, agents=known, through=through, owner=owner, agent=agent)


@router.get("/sources/{source}")
async def source_page(screen: TheScreen, admin: Admin, source: str) -> Response:
    try:
        review = await tools.review_source(screen.app_state, admin, source)
    except SourceError:  # the page says why it is down
        review = None
    view = next(each for each in await tools.list_sources(screen.app_state, admin) if each.name == source)
    own = [tool for tool in await tools.list_tools(screen.app_state, admin) if tool.source == source]
    changes = [(change, marked(change.diff)) for change in review.changes] if review else []
    return await screen.page("source", source=view, review=review, changes=changes, tools=own)


@router.get("/sources/{source}/classify")
async def classify_page(screen: TheScreen, admin: Admin, source: str) -> Response:
    found = await classifying.unclassified(screen.app_state.runtime, source)
    return await screen.page("classify", source=source, tools=[(t, suggested_severity(t.operation)) for t in found])
