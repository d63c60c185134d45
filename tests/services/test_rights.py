"""The services of accounts, runs and calls refuse a principal themselves, whichever interface calls them."""

import pytest

from sayso import load
from sayso.core.errors import Forbidden, NotFound
from sayso.core.threads import block
from sayso.services import call_history, calls, cards, inbox, metrics, runs, sessions, tasks, timeline, tokens, users
from sayso.services.gateway.client import GatewayClient
from sayso.services.paging import Filter
from sayso.services.principal import Principal
from sayso.services.users import User
from tests.server.accounts import Accounts
from tests.server.kit import PASSWORD, write_project


@pytest.fixture
def project(tmp_path):
    with load(write_project(tmp_path / "shop")) as loaded:
        yield loaded


def operator(project, agents=("support",)):
    return Principal(project.runtime.store, User(name="omar", tier="operator", agents=agents))


def token(project, **scope):
    _, bearer = Accounts(project).create_token(str(scope), by="test", **scope)
    return block(sessions.principal_for_bearer(project.runtime, bearer))


FOR_ADMINS = {
    "list users": lambda project, who: users.listing(project.runtime, who),
    "get a user": lambda project, who: users.get(project.runtime, who, "omar"),
    "add a user": lambda project, who: users.add(project, who, User(name="eve", admin=True), PASSWORD),
    "change a user": lambda project, who: users.change(project, who, "omar", admin=True),
    "remove a user": lambda project, who: users.remove(project.runtime, who, "dana"),
    "list tokens": lambda project, who: tokens.listing(project.runtime, who),
    "create a token": lambda project, who: tokens.create(project, who, "mine", agent="support"),
    "revoke a token": lambda project, who: tokens.revoke(project.runtime, who, "any"),
    "reset taint": lambda project, who: tokens.reset_taint(project.runtime, who, "any"),
    "metrics": lambda project, who: metrics.read(project.runtime, who),
    "run here": lambda project, who: runs.run(project, who, "support", "Go"),
    "stream here": lambda project, who: runs.stream(project, who, "support", "Go"),
    "resume here": lambda project, who: runs.resume(project, who, "run_1"),
    "stream a resumed run": lambda project, who: runs.stream_resume(project, who, "run_1"),
    "stored events": lambda project, who: runs.entries(project.runtime, who, "run_1"),
    "stdio gateway": lambda project, who: GatewayClient.over_stdio(project.agents["support"], who, "anyone"),
}


def test_what_is_for_admins_is_refused_to_an_operator_and_to_an_agents_token(project):
    for principal in (operator(project), token(project, agent="support")):
        for name, service in FOR_ADMINS.items():
            with pytest.raises(Forbidden, match="admin"):
                service(project, principal)
                pytest.fail(name)


def test_anothers_run_and_call_are_absent_from_every_way_of_reading(project):
    runtime = project.runtime
    made = runtime.call("shop.refund", {"order": "A1", "cents": 1}, agent=project.agents["support"], user="rita")
    by_run, by_call = (runs.get, runs.events, runs.follow, timeline.read), (calls.get, cards.read, call_history.read)
    for stranger in (operator(project, agents=("analyst",)), token(project, agent="support")):
        for service, absent in [*((each, made.run_id) for each in by_run), *((each, made.id) for each in by_call)]:
            with pytest.raises(NotFound, match="not yours"):
                service(runtime, stranger, absent)
        with pytest.raises(NotFound):
            block(runs.cancel(project, stranger, made.run_id))
        assert runs.listing(runtime, stranger, Filter()).items == calls.listing(runtime, stranger, Filter()).items == []
        assert cards.changed_runs(runtime, stranger, [(made.run_id, "0")]) == []
    assert [each.call.id for each in inbox.read(runtime, operator(project)).calls] == [made.id]


def test_a_token_cannot_watch_anothers_task(project):
    own, other = token(project, agent="support"), token(project, agent="support", user="rita")
    task_id = block(tasks.start(project, own, "Hello", "m1", ""))
    assert block(tasks.last_seq(project.runtime, own, task_id)) > 0
    for absent in (task_id, "run_0"):
        with pytest.raises(NotFound, match="not yours"):
            block(tasks.last_seq(project.runtime, other, absent))


def test_the_gateway_and_a2a_are_only_for_the_agents_own_tokens(project):
    for principal in (Principal.for_command_line(project.runtime.store), token(project, agent="analyst")):
        with pytest.raises(Forbidden):
            GatewayClient.over_http(project.agents["support"], principal)
    with pytest.raises(Forbidden):
        block(tasks.listing(project.runtime, operator(project)))
