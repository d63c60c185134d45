import pytest

from tests.integrations.shop import open_shop


@pytest.fixture
def shop():
    agent = open_shop()
    with agent.runtime:
        yield agent
