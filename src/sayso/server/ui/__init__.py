"""The admin UI. Pages only read; their forms post JSON to the API, so the two cannot drift apart."""

from sayso.server.ui import pages, signin, worklog
from sayso.server.ui.rendering import error_page

ROUTERS = [signin.router, pages.router, worklog.router]

__all__ = ["ROUTERS", "error_page"]
