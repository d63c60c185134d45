"""The Policy page, and a rule's replay."""

from fastapi import Response

from sayso.server.api import policy, tools
from sayso.server.api.basics import Admin
from sayso.server.ui.rendering import TheScreen, page_router

router = page_router()


@router.get("/policy")
async def policy_page(screen: TheScreen, admin: Admin) -> Response:
    found = await policy.get_policy(screen.site, admin)
    sources = await tools.list_sources(screen.site, admin)
    return await screen.page("policy", policy=found, tools=await tools.list_tools(screen.site, admin), sources=sources)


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
        "replay", replay=await policy.replay_policy(screen.site, admin, proposal), unset=unset, version=version
    )
