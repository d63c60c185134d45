"""The administrative services refuse a principal themselves, whichever interface calls them."""

import inspect

import pytest

from sayso import load
from sayso.core.errors import Forbidden
from sayso.core.threads import block
from sayso.services import (
    agents,
    audit,
    overview,
    replay,
    rules,
    secrets,
    settings,
    sources,
    switches,
    tools,
    verification,
)
from sayso.services.principal import Principal
from sayso.store.repositories.users import User
from tests.server.kit import write_project

MODULES = (agents, audit, overview, replay, rules, secrets, settings, sources, switches, tools, verification)
FOR_USERS = {
    agents.find,
    agents.afind,
    agents.listing,
    agents.get,
    audit.loss,
    tools.listing,
    tools.get,
    tools.call,
    tools.agents_to_call_through,
    verification.damage_of,
}
"""Every other function that takes a principal is for admins alone."""
SERVICES = [
    function
    for module in MODULES
    for name, function in inspect.getmembers(module, inspect.isfunction)
    if function.__module__ == module.__name__
    and not name.startswith(("_", "require_"))
    and "principal" in inspect.signature(function).parameters
]


@pytest.fixture
def project(tmp_path):
    with load(write_project(tmp_path / "shop")) as loaded:
        yield loaded


def is_refused(service, project, principal):
    given = {"project": project, "runtime": project.runtime, "principal": principal}
    required = (each for each in inspect.signature(service).parameters.values() if each.default is each.empty)
    try:
        result = service(**{each.name: given.get(each.name, "support") for each in required})
        if inspect.iscoroutine(result):
            block(result)
    except Forbidden:
        return True
    return False


def test_an_operator_is_refused_whatever_is_for_admins(project):
    omar = Principal(project.runtime.store, User(name="omar", tier="operator", agents=("support",)))
    for_admins = [service for service in SERVICES if service not in FOR_USERS]
    assert len(for_admins) > 30
    assert [service for service in for_admins if not is_refused(service, project, omar)] == []


def test_a_principal_with_no_user_and_no_agent_is_refused_everything(project):
    nobody = Principal(project.runtime.store)
    assert [service for service in SERVICES if not is_refused(service, project, nobody)] == []


def test_an_admin_elsewhere_than_at_the_command_line_keeps_to_their_own_name_and_key(project):
    dana = Principal(project.runtime.store, User(name="dana", tier="reader", admin=True))
    for pretence in ({"role": "operator"}, {"user": "omar"}):
        with pytest.raises(Forbidden, match="Only the command line"):
            block(tools.call(project, dana, "shop.find_order", {"order": "A1"}, **pretence))
    assert is_refused(secrets.rotate_key, project, dana)
