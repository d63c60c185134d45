from contextlib import ExitStack

import pytest

from sayso import load
from tests.server.kit import add_users, write_project
from tests.server.live import serving


@pytest.fixture
def start_server(tmp_path):
    """Serves the tests' project, with `more` at the end of its file. A second call is a second server on its store."""
    with ExitStack() as stack:

        def start(more="", store=None):
            if is_first := not (folder := tmp_path / "shop").exists():
                write_project(folder, more)
            live = stack.enter_context(serving(stack.enter_context(load(folder, store=store))))
            if is_first:
                add_users(live.accounts)
            return live

        yield start


@pytest.fixture
def live(start_server):
    return start_server()


@pytest.fixture
def dana(live):
    """An admin's client."""
    return live.acting(user="dana")
