"""The HTTP API. Each route parses a request, calls a service, and returns the result. Pages' forms post here too."""

from sayso.server.api import agents, calls, log, overview, people, policy, runs, settings, tools

# The settings' routes go before the tools', whose names may hold a slash.
ROUTERS = [each.router for each in (overview, agents, runs, calls, settings, tools, policy, log, people)]
