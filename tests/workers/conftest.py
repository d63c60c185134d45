import asyncio
import inspect

import pytest

from sayso import load
from tests.workers import shop


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def database(request):
    return request.param


@pytest.fixture
def model(request, database, tmp_path, monkeypatch):
    """The shop in the current folder, with all that its processes need in the environment."""
    shop.create(tmp_path)
    if database == "postgres":
        monkeypatch.setenv("SAYSO_DATABASE_URL", request.getfixturevalue("postgres_url"))
    with shop.model() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
async def project(model):
    """The shop as a process has it that only queues and decides."""
    async with load() as project:
        yield project


@pytest.fixture
def until():
    async def until(condition):
        async with asyncio.timeout(60):
            while not (found := await found if inspect.isawaitable(found := condition()) else found):
                await asyncio.sleep(0.02)
        return found

    return until


@pytest.fixture
def reaches(project, until):
    """Waits until a run has a status, and gives it as it then is."""
    return lambda run, status: until(lambda: (now := project.runtime.get_run(run.id)).status == status and now)


@pytest.fixture
def start(project):
    return lambda *calls: project.agents["clerk"].astart(shop.prompt(*calls))


@pytest.fixture
def spawn(model):
    """Starts a `sayso worker`."""
    started = []
    yield lambda *options: started.append(shop.command("worker", *options)) or started[-1]
    for process in started:
        process.kill()
        process.wait()
