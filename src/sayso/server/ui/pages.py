"""The pages of agents, users, tokens, secrets and one's own account."""

from asyncio import to_thread

from fastapi import Response

from sayso.server.api import agents, people, settings, tools
from sayso.server.api.basics import Admin
from sayso.server.confinement import known_models
from sayso.server.ui.rendering import TheScreen, page_router
from sayso.server.unset_secrets import unset_secrets

router = page_router()


@router.get("/agents")
async def agents_page(screen: TheScreen) -> Response:
    found = await to_thread(agents.list_agents, screen.app_state, screen.principal)
    return await screen.page("agents", agents=found, models=known_models(screen.app_state.project))


@router.get("/agents/{agent}/tools")
async def agent_tools_page(screen: TheScreen, admin: Admin, agent: str) -> Response:
    app_state = screen.app_state
    view, found = (
        await to_thread(agents.get_agent, app_state, admin, agent),
        await agents.agent_tools(app_state, admin, agent),
    )
    return await screen.page("agent_tools", agent=view, tools=found, sources=await tools.list_sources(app_state, admin))


@router.get("/agents/{agent}/settings")
async def agent_settings_page(screen: TheScreen, admin: Admin, agent: str) -> Response:
    app_state = screen.app_state
    view, found = (
        await to_thread(agents.get_agent, app_state, admin, agent),
        await agents.agent_tools(app_state, admin, agent),
    )
    names = [each.tool.name for each in found if each.on and each.tool.has_settings]
    forms = {name: await settings.get_settings(app_state, admin, name, agent=agent) for name in names}
    return await screen.page("agent_settings", agent=view, settings=forms, models=known_models(app_state.project))


@router.get("/users")
async def users_page(screen: TheScreen, admin: Admin) -> Response:
    users = await to_thread(people.list_users, screen.app_state, admin)
    return await screen.page("users", users=users, agents=await to_thread(screen.app_state.project.agents.known_names))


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
    secrets = await settings.secret_status(screen.app_state, admin)
    return await screen.page("secrets", secrets=secrets, unset=await unset_secrets(screen.app_state))


@router.get("/account")
async def account_page(screen: TheScreen) -> Response:
    return await screen.page("account")
