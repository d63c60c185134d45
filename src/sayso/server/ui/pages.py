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
    found = await to_thread(agents.list_agents, screen.site, screen.visitor)
    return await screen.page("agents", agents=found, models=known_models(screen.site.project))


@router.get("/agents/{agent}/tools")
async def agent_tools_page(screen: TheScreen, admin: Admin, agent: str) -> Response:
    site = screen.site
    view, found = await to_thread(agents.get_agent, site, admin, agent), await agents.agent_tools(site, admin, agent)
    return await screen.page("agent_tools", agent=view, tools=found, sources=await tools.list_sources(site, admin))


@router.get("/agents/{agent}/settings")
async def agent_settings_page(screen: TheScreen, admin: Admin, agent: str) -> Response:
    site = screen.site
    view, found = await to_thread(agents.get_agent, site, admin, agent), await agents.agent_tools(site, admin, agent)
    names = [each.tool.name for each in found if each.on and each.tool.has_settings]
    forms = {name: await settings.get_settings(site, admin, name, agent=agent) for name in names}
    return await screen.page("agent_settings", agent=view, settings=forms, models=known_models(site.project))


@router.get("/users")
async def users_page(screen: TheScreen, admin: Admin) -> Response:
    users = await to_thread(people.list_users, screen.site, admin)
    return await screen.page("users", users=users, agents=await to_thread(screen.site.project.agents.known_names))


@router.get("/tokens")
async def tokens_page(screen: TheScreen, admin: Admin) -> Response:
    site = screen.site
    tokens, users = await to_thread(people.list_tokens, site, admin), await to_thread(people.list_users, site, admin)
    return await screen.page("tokens", tokens=tokens, users=users, agents=await to_thread(sorted, site.project.agents))


@router.get("/secrets")
async def secrets_page(screen: TheScreen, admin: Admin) -> Response:
    secrets = await settings.secret_status(screen.site, admin)
    return await screen.page("secrets", secrets=secrets, unset=await unset_secrets(screen.site))


@router.get("/account")
async def account_page(screen: TheScreen) -> Response:
    return await screen.page("account")
