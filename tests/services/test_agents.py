"""Removing an agent changes the store in one transaction, and can be repeated after a crash."""

import asyncio

import pytest

from sayso import load
from sayso.core.errors import Conflict, Forbidden
from sayso.core.threads import block
from sayso.runtime import removal
from sayso.services import agents, settings, switches, tools
from sayso.services.principal import Principal
from sayso.store.repositories import conversations, removals
from sayso.store.repositories.users import User
from tests.server.kit import write_project


class Crash(Exception):
    pass


def crash(*_, **__):
    raise Crash


@pytest.fixture
def project(tmp_path, location):
    with load(write_project(tmp_path / "shop"), store=location) as loaded:
        yield loaded


@pytest.fixture
def admin(project):
    return Principal(project.runtime.store, User(name="dana", tier="operator", admin=True))


@pytest.fixture
def temp(project, admin):
    """A stored agent with a switch and a setting."""
    view = agents.create(project, admin, "temp", {"role": "operator"})
    block(switches.switch(project, admin, "temp", "shop.refund", True))
    block(settings.update(project, admin, "shop.refund", {"currency": "NOK"}, agent="temp"))
    return view


def refund(project, admin):
    return block(tools.call(project, admin, "shop.refund", {"order": "A1", "cents": 1}, agent="temp"))


def what_is_left(project):
    """Whether the agent, its switch and its setting exist."""
    has_switch = bool(block(project.runtime.catalog.config()).switches.get("temp"))
    levels = {each.level for each in project.runtime.admin.get_settings("shop.refund", agent="temp")}
    return "temp" in project.agents, has_switch, "agent" in levels


def test_a_failure_in_the_last_step_removes_nothing(project, admin, temp, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(conversations, "restart_all", crash)
        agents.remove(project, admin, "temp")
    assert what_is_left(project) == (True, True, True)
    agents.remove(project, admin, "temp")
    assert what_is_left(project) == (False, False, False)


def test_after_a_crash_removing_again_cancels_the_runs_that_were_left(project, admin, temp, monkeypatch):
    call = refund(project, admin)
    with monkeypatch.context() as patch:
        patch.setattr(removal, "cancel_runs", lambda *_: None)
        agents.remove(project, admin, "temp")
    assert project.runtime.get_call(call.id).status == "pending"
    agents.remove(project, admin, "temp")
    assert project.runtime.get_call(call.id).status == "cancelled"


def test_a_stale_version_cancels_no_run(project, admin, temp):
    call = refund(project, admin)
    agents.update(project, admin, "temp", {"description": "Changed"})
    with pytest.raises(Conflict, match="Someone changed"):
        agents.remove(project, admin, "temp", temp.version)
    assert project.runtime.get_call(call.id).status == "pending"


def test_a_change_made_while_runs_are_cancelled_is_not_removed_unseen(project, admin, temp, monkeypatch):
    monkeypatch.setattr(removal, "cancel_runs", lambda *_: agents.update(project, admin, "temp", {"max_steps": 3}))
    with pytest.raises(Conflict, match="Someone changed"):
        agents.remove(project, admin, "temp", temp.version)
    assert what_is_left(project) == (True, True, True)


def test_of_two_who_create_an_agent_at_once_the_second_removes_nothing(project, admin, temp, monkeypatch):
    agents.remove(project, admin, "temp")
    project.runtime.admin.switch("temp", "shop.refund", True)  # as if that removal had been cut short

    def first_creates_it(*_, **__):
        monkeypatch.setattr(removals, "was_removed", lambda *_, **__: True)
        block(asyncio.to_thread(agents.create, project, admin, "temp", {"description": "The first"}))
        return True

    monkeypatch.setattr(removals, "was_removed", first_creates_it)
    with pytest.raises(Conflict, match="exists already"):
        agents.create(project, admin, "temp", {"description": "The second"})
    assert agents.get(project, admin, "temp").description == "The first"


def test_only_the_command_line_gives_an_agent_an_address(project, admin):
    values = {"model": "openai:gpt-mini", "base_url": "http://127.0.0.1:9"}
    with pytest.raises(Forbidden, match="base_url"):
        agents.create(project, admin, "temp", values)
    assert agents.create(project, Principal.for_command_line(project.runtime.store), "temp", values).name == "temp"
