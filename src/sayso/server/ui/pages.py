"""The pages that show and change how things are set up."""

from asyncio import to_thread
from dataclasses import replace

from fastapi import Response

from sayso.core.errors import NotFound
from sayso.server import trials
from sayso.server.api import agents, people, policy, settings, tools
from sayso.server.api.basics import Admin, Name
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


@router.get("/tools/{tool:path}")
async def tool_page(screen: TheScreen, tool: str, owner: Name = None, agent: Name = None) -> Response:
    site, visitor = screen.site, screen.visitor
    view, known = await tools.get_tool(site, visitor, tool), await to_thread(agents.list_agents, site, visitor)
    found = await settings.get_settings(site, visitor, tool, owner, agent) if visitor.admin else []
    if found:
        operation, config = await site.runtime.catalog.operation(tool), await site.runtime.catalog.config()
        whose = (await site.aagent(agent)).owner if agent else owner
        view = replace(view, description=settings.description_for(config, operation, whose or None, agent or None))
    through = [each.name for each in known] if visitor.admin else await trials.agents_with(site, visitor, tool)
    return await screen.page("tool", tool=view, settings=found, agents=known, through=through, owner=owner, agent=agent)


@router.get("/policy/rule")
async def rule_page(screen: TheScreen, admin: Admin, id: str = "", tool: str = "", label: str = "") -> Response:
    """The stored rule with this `id`, or a new one for a `tool`. A `label` opens its one stored rule, if it has one."""
    rules, (source, _, operation) = (await policy.get_policy(screen.site, admin)).rules, (tool or label).partition(".")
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
    if not (sources := sorted(screen.site.runtime.catalog.names)):
        raise NotFound("A rule is about a source's tools, and there is no source yet. Declare one in sayso.toml.")
    return await screen.page("rule", sources=sources, tools=await tools.list_tools(screen.site, admin), **values)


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
