"""What every test gets: a home of its own, no keys, no telemetry, and seeded property tests."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from sayso import Runtime
from tests.kit import Shop

pytest_plugins = ["tests.postgres"]

os.environ.update(
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)
for name in list(os.environ):
    if name.startswith(("OPENAI_API", "OPENAI_BASE", "ANTHROPIC_", "GEMINI_", "GOOGLE_API", "OLLAMA_", "SAYSO_")):
        del os.environ[name]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
NO_DATA = "the public test data is absent (see CONTRIBUTING.md)"


@pytest.fixture(autouse=True, scope="session")
def config_home(tmp_path_factory):
    """Store keys go to a temporary folder, not the developer's."""
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """A folder to work in, and one beside it for what the machine remembers of its stores."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", f"{tmp_path}.state")


@pytest.fixture(scope="session")
def public_data():
    """The folder that holds `bfcl/` and `github-mcp/`."""
    folder = Path(os.environ.get("PUBLIC_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(NO_DATA)
    return folder


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def location(request, tmp_path):
    """An empty store, on each database in turn."""
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else tmp_path / "store.db"


@pytest.fixture
def open_runtime(location):
    """Makes runtimes on the test's one store, as separate processes would, and closes them afterwards."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Runtime(location, **options))


@pytest.fixture
def runtime(open_runtime):
    return open_runtime()


@pytest.fixture
def shop():
    return Shop()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """In CI a skip is a failure: it would hide a missing program."""
    report = yield
    if report.skipped and os.environ.get("CI") and NO_DATA not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report
