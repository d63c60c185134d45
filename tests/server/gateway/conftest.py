from contextlib import ExitStack

import pytest

from sayso import load
from sayso.services.gateway import dispatcher
from tests.server.gateway.kit import make_project
from tests.server.live import serving


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(dispatcher, "WAIT_SECONDS", 0)


@pytest.fixture
def serve(tmp_path):
    """Starts a server on the test's project, with more lines in its file. Each has a runtime of its own."""
    with ExitStack() as stack:

        def start(more="", store=None):
            project = stack.enter_context(load(make_project(tmp_path / "project", more), store=store))
            return stack.enter_context(serving(project))

        yield start


@pytest.fixture
def live(serve):
    return serve()


@pytest.fixture
def token(live):
    return live.token(agent="support", user="u1")
