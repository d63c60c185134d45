"""Sources that are closed, and servers that are stopped, when the test ends."""

from contextlib import ExitStack

import pytest

from sayso.core.threads import block


@pytest.fixture
def closing():
    """Takes a source and returns it."""
    sources = []
    yield lambda source: sources.append(source) or source
    for source in sources:
        block(source.aclose())


@pytest.fixture
def serve():
    """Takes an ASGI application and returns its running `Served`."""
    from tests.sources.servers.loopback import Served

    with ExitStack() as stack:
        yield lambda app, **options: stack.enter_context(Served(app, **options))


@pytest.fixture(scope="session")
def llama_stack(tmp_path_factory):
    """A real Llama Stack 0.6.1 in front of the shop."""
    from tests.sources.servers.llama import running

    with running(tmp_path_factory.mktemp("llama")) as stack:
        yield stack
