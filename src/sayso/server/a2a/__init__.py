"""Agents served over A2A. A task is a run, so the worklog is the only task store."""

from sayso.core.errors import extra

with extra("a2a"):
    from sayso.server.a2a.endpoint import A2AEndpoint

__all__ = ["A2AEndpoint"]
