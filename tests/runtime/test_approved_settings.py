"""An approval holds for the settings under which it was asked for."""

from dataclasses import replace
from typing import Literal

import pytest
from pydantic import SecretStr

from sayso import Settings, tool
from sayso.core.threads import block
from sayso.core.values import now
from sayso.core.waits import ApprovalWait
from sayso.runtime import settings
from sayso.sources import BuiltinSource
from sayso.store.keys import Key
from tests.kit import pass_time, whole_log


class Payments(Settings):
    key: SecretStr
    currency: str = "EUR"
    cards: frozenset[Literal["visa", "amex"]] = frozenset({"visa", "amex"})


@tool(severity="destructive", describe_action=lambda cents, settings: f"Pay {cents} {settings.currency}")
async def pay(cents: int, settings: Payments) -> str:
    """Pay."""
    return f"Paid {cents} {settings.currency}"


@pytest.fixture
def runtime(open_runtime):
    runtime = open_runtime(tools=[pay])
    runtime.admin.set_secret("bank", "first-key")
    runtime.set_setting("pay", "key", {"secret": "bank"})
    return runtime


def approved(runtime):
    waiting = runtime.call("pay", {"cents": 5}, role="operator")
    runtime.approve(waiting.id, by="dana")
    return waiting.run_id


def test_a_changed_setting_is_asked_about_again(runtime):
    run = approved(runtime)
    runtime.set_setting("pay", "currency", "USD")
    (again,) = runtime.resume(run).calls
    assert (again.status, again.summary, "setting" in again.reason) == ("pending", "Pay 5 USD", True)
    runtime.approve(again.id, by="dana")
    assert runtime.resume(run).calls[0].content == "Paid 5 USD"


def test_a_changed_secret_is_asked_about_again(runtime):
    run = approved(runtime)
    runtime.admin.set_secret("bank", "second-key")
    assert runtime.resume(run).calls[0].status == "pending"
    assert "-key" not in whole_log(runtime)


def test_a_change_that_the_call_does_not_resolve_keeps_the_approval(runtime, open_runtime):
    run = approved(runtime)
    runtime.set_setting("pay", "currency", "USD", agent="america")
    runtime.set_setting("pay", "cards", "amex,visa")
    assert open_runtime(tools=[pay]).resume(run).calls[0].content == "Paid 5 EUR"


def test_another_root_for_the_file_tools_is_asked_about_again(open_runtime, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "plan.txt").touch()
    first, second = (open_runtime(tools=[BuiltinSource("files", root=name)]) for name in "ab")
    waiting = first.call("files.delete_file", {"path": "plan.txt"}, role="operator")
    first.approve(waiting.id, by="dana")
    assert second.resume(waiting.run_id).calls[0].status == "pending"


def test_the_hash_depends_on_the_stores_key_and_the_call(runtime):
    config, values = block(runtime.catalog.config()), {Payments: Payments(key="first-key")}
    hashes = [settings.keyed_hash(config, call, values) for call in ("a", "a", "b")]
    hashes.append(settings.keyed_hash(replace(config, key=Key()), "a", values))
    assert hashes[0] == hashes[1] and len(set(hashes)) == 3


def test_a_request_of_format_1_holds_until_a_setting_changes(runtime):
    assert settings.are_as_approved(runtime.store, ApprovalWait(at=now() + 1), "hash")
    request = ApprovalWait(at=now())
    runtime.set_setting("pay", "currency", "USD")
    assert not settings.are_as_approved(runtime.store, request, "hash")


def test_a_call_whose_request_has_no_hash_of_its_settings_runs_once_approved(runtime, monkeypatch):
    with monkeypatch.context() as format_1:
        format_1.setattr(settings, "keyed_hash", lambda *_: "")
        pass_time(monkeypatch, 1)  # so that the request is later than the settings
        waiting = runtime.call("pay", {"cents": 5}, role="operator")
    runtime.approve(waiting.id, by="dana")
    assert runtime.resume(waiting.run_id).calls[0].status == "ok"
