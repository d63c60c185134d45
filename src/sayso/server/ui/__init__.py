"""The admin UI. Pages only read; their forms post JSON to the API, so the two cannot drift apart."""

from sayso.server.ui import chat, inbox, pages, signin, worklog
from sayso.server.ui.rendering import error_page

ROUTERS = [signin.router, pages.router, inbox.router, chat.router, worklog.router]

__all__ = ["ROUTERS", "error_page"]
