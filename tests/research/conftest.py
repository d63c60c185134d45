import pytest

from sayso import Runtime
from tests.research.service import service  # noqa: F401


@pytest.fixture
def embedded():
    """For what does not depend on the database."""
    with Runtime("store.db") as runtime:
        yield runtime
