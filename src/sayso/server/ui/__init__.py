"""The admin UI. Pages read through the services. Their forms post JSON to the API, which makes every change."""

from sayso.server.ui import chat, inbox, overview, pages, policy, poll, signin, tools, worklog
from sayso.server.ui.rendering import error_page

ROUTERS = [
    signin.router,
    pages.router,
    inbox.router,
    poll.router,
    chat.router,
    worklog.router,
    overview.router,
    policy.router,
    tools.router,
]

__all__ = ["ROUTERS", "error_page"]
