"""The pages of agents, users, tokens, secrets and one's own account."""

from asyncio import to_thread

from fastapi import Response

from sayso.server.api.basics import Admin
from sayso.server.api.people import UserView
from sayso.server.ui.rendering import CurrentPage, page_router
from sayso.services import agents, secrets, settings, sources, switches, tokens, users
from sayso.services.confinement import known_models

router = page_router()


@router.get("/agents")
async def agents_page(ctx: CurrentPage) -> Response:
    found = await to_thread(agents.listing, ctx.project, ctx.principal)
    return await ctx.render("agents", agents=found, models=known_models(ctx.project))


@router.get("/agents/{agent}/tools")
async def agent_tools_page(ctx: CurrentPage, admin: Admin, agent: str) -> Response:
    project = ctx.project
    view = await to_thread(agents.get, project, admin, agent)
    tools = await switches.list_for_agent(project, admin, agent)
    return await ctx.render("agent_tools", agent=view, tools=tools, sources=await sources.listing(project, admin))


@router.get("/agents/{agent}/settings")
async def agent_settings_page(ctx: CurrentPage, admin: Admin, agent: str) -> Response:
    project = ctx.project
    view = await to_thread(agents.get, project, admin, agent)
    tools = await switches.list_for_agent(project, admin, agent)
    names = [each.tool.name for each in tools if each.on and each.tool.has_settings]
    forms = {name: await settings.get(project, admin, name, agent=agent) for name in names}
    return await ctx.render("agent_settings", agent=view, settings=forms, models=known_models(project))


@router.get("/users")
async def users_page(ctx: CurrentPage, admin: Admin) -> Response:
    listed = [UserView.of(each) for each in await to_thread(users.listing, ctx.project.runtime, admin)]
    return await ctx.render("users", users=listed, agents=list(await to_thread(agents.origins, ctx.project, admin)))


@router.get("/tokens")
async def tokens_page(ctx: CurrentPage, admin: Admin) -> Response:
    project = ctx.project
    return await ctx.render(
        "tokens",
        tokens=await to_thread(tokens.listing, project.runtime, admin),
        users=[each.user for each in await to_thread(users.listing, project.runtime, admin)],
        agents=[each.name for each in await to_thread(agents.listing, project, admin)],
    )


@router.get("/secrets")
async def secrets_page(ctx: CurrentPage, admin: Admin) -> Response:
    statuses = await secrets.statuses(ctx.project, admin)
    return await ctx.render("secrets", secrets=statuses, unset=await secrets.missing_settings(ctx.project, admin))


@router.get("/account")
async def account_page(ctx: CurrentPage) -> Response:
    return await ctx.render("account")
