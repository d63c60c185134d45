"""The pages of agents, users, tokens, secrets and one's own account."""

from asyncio import to_thread

from fastapi import Response

from sayso.server.api import people
from sayso.server.api.basics import Admin
from sayso.server.ui.rendering import TheScreen, page_router
from sayso.services import agents, secrets, settings, sources, switches
from sayso.services.confinement import known_models

router = page_router()


@router.get("/agents")
async def agents_page(screen: TheScreen) -> Response:
    found = await to_thread(agents.list_agents, screen.project, screen.principal)
    return await screen.page("agents", agents=found, models=known_models(screen.project))


@router.get("/agents/{agent}/tools")
async def agent_tools_page(screen: TheScreen, admin: Admin, agent: str) -> Response:
    project = screen.project
    view = await to_thread(agents.get, project, admin, agent)
    tools = await switches.list_for_agent(project, admin, agent)
    return await screen.page("agent_tools", agent=view, tools=tools, sources=await sources.list_sources(project, admin))


@router.get("/agents/{agent}/settings")
async def agent_settings_page(screen: TheScreen, admin: Admin, agent: str) -> Response:
    project = screen.project
    view = await to_thread(agents.get, project, admin, agent)
    tools = await switches.list_for_agent(project, admin, agent)
    names = [each.tool.name for each in tools if each.on and each.tool.has_settings]
    forms = {name: await settings.get(project, admin, name, agent=agent) for name in names}
    return await screen.page("agent_settings", agent=view, settings=forms, models=known_models(project))


@router.get("/users")
async def users_page(screen: TheScreen, admin: Admin) -> Response:
    users = await to_thread(people.list_users, screen.app_state, admin)
    return await screen.page("users", users=users, agents=list(await to_thread(agents.origins, screen.project, admin)))


@router.get("/tokens")
async def tokens_page(screen: TheScreen, admin: Admin) -> Response:
    app_state = screen.app_state
    tokens, users = (
        await to_thread(people.list_tokens, app_state, admin),
        await to_thread(people.list_users, app_state, admin),
    )
    return await screen.page(
        "tokens", tokens=tokens, users=users, agents=await to_thread(sorted, app_state.project.agents)
    )


@router.get("/secrets")
async def secrets_page(screen: TheScreen, admin: Admin) -> Response:
    statuses = await secrets.statuses(screen.project, admin)
    return await screen.page("secrets", secrets=statuses, unset=await secrets.missing_settings(screen.project, admin))


@router.get("/account")
async def account_page(screen: TheScreen) -> Response:
    return await screen.page("account")
