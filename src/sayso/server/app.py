"""The server as one ASGI app."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from fastapi import FastAPI

from sayso.project import Project
from sayso.server.door import Door
from sayso.server.endpoints import Endpoints
from sayso.server.site import Site
from sayso.workers import background


def create_app(project: Project, *, host: str | None = None) -> Door:
    """The UI, the API, the gateway and the A2A endpoint. `host` is one more name to answer to.

    Its lifespan advances background runs. The project stays the caller's to close.
    """
    site = Site(project)
    endpoints = Endpoints(site)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with background(project) as site.background, aclosing(endpoints):
            yield

    app = FastAPI(lifespan=lifespan, docs_url=None, redoc_url=None)
    return Door(site, app, endpoints, host)
