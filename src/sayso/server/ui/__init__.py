"""The admin UI. Pages only read; their forms post JSON to the API, so the two cannot drift apart."""

from sayso.server.ui import chat, inbox, overview, pages, policy, pulse, signin, tools, worklog
from sayso.server.ui.rendering import error_page

ROUTERS = [
    signin.router,
    pages.router,
    inbox.router,
    pulse.router,
    chat.router,
    worklog.router,
    overview.router,
    policy.router,
    tools.router,
]

__all__ = ["ROUTERS", "error_page"]
