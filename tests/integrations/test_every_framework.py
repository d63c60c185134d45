"""What holds through all three frameworks."""

import subprocess
import sys
from functools import partial

import pytest

from tests.integrations.drive import DRIVERS
from tests.integrations.shop import done, open_shop


@pytest.fixture(params=DRIVERS)
def driver(request):
    return DRIVERS[request.param]


@pytest.fixture
def drive(driver, shop):
    return partial(driver, shop, user="u1")


@pytest.mark.parametrize("sync", [True, False])
def test_a_call_runs_as_the_applications_user(drive, shop, sync):
    assert drive("whoami", {}, sync=sync).told == '{"user":"u1"}\n\nSources:\nshop://me'
    [call] = shop.runtime.calls()
    assert (call.tool, call.status, call.user, call.agent) == ("local.whoami", "ok", "u1", "shop")


def test_the_model_cannot_name_the_user(drive, shop):
    assert "user_id" in drive("whoami", {"user_id": "boss"}).told
    assert [(call.status, call.user) for call in shop.runtime.calls()] == [("invalid", "u1")]


def test_arguments_arrive_as_they_were_sent(drive):
    sent = {"config": "é\n", "run_manager": 2**53 + 1, "call_id": "x"}
    assert drive("echo", sent).told == f'["é\\n",{2**53 + 1},"x"]'


@pytest.mark.parametrize("raw", ["{text: spam}", "[1]", '{"text": NaN}'])
@pytest.mark.parametrize("framework", ["pydantic-ai", "openai-agents"])
def test_text_that_is_no_json_object_is_recorded_as_invalid(framework, shop, raw):
    assert "one valid JSON object" in DRIVERS[framework](shop, "add_note", raw).told
    [call] = shop.runtime.calls()
    assert call.status == "invalid"
    assert shop.runtime.store.state(call.run_id).calls[call.id].requested.raw == raw


def test_refusals_are_results_and_the_run_goes_on(drive, shop):
    step = drive("refund", {"cents": 90000}, then=[("refund", {"cent": 1})] * 3 + [("add_note", {"text": "a"})])
    calls = shop.runtime.calls()[::-1]
    assert [call.status for call in calls] == ["denied", "invalid", "invalid", "invalid", "ok"]
    assert step.results == [call.content for call in calls]


def test_only_what_the_user_may_call_is_offered(driver, shop):
    assert driver(shop, "takings", {}, user="boss").told == "7"
    assert "takings" in driver(shop, "takings", {}, user="u1").told
    assert "refund" in driver(shop.variant(role="reader"), "refund", {"cents": 1}).told
    assert len(shop.runtime.calls()) == 1


@pytest.mark.parametrize("sync", [True, False])
def test_an_approved_call_runs_once_with_the_approvers_edit(drive, shop, sync):
    step = drive("refund", {"cents": 900}, sync=sync)
    assert done() == []
    shop.runtime.approve(*step.waiting, by="dana", arguments={"cents": 400})
    assert step.go_on().told == '[The approver changed the arguments to {"cents":400}]\nRefunded'
    assert done() == ["u1 400"]
    assert len(shop.runtime.calls()) == 1


def test_approving_in_the_framework_approves_nothing(drive, shop):
    first = drive("refund", {"cents": 900})
    again = first.go_on()
    assert again.waiting == first.waiting or "waiting for someone" in again.told
    assert done() == []
    assert [call.status for call in shop.runtime.calls()] == ["pending"]


def test_the_model_reads_why_a_call_was_rejected(drive, shop):
    step = drive("refund", {"cents": 900})
    shop.runtime.reject(*step.waiting, by="dana", reason="Too late.")
    assert "Too late." in step.go_on().told
    assert done() == []


def test_a_question_pauses_until_it_is_answered(drive, shop):
    step = drive("ask", {})
    shop.runtime.submit(*step.waiting, "green")
    assert step.go_on().told == "green"


def test_an_unknown_outcome_pauses_until_it_is_resolved(drive, shop):
    step = drive("add_note", {"text": "lost"})
    assert shop.runtime.get_call(*step.waiting).status == "unknown"
    shop.runtime.resolve(*step.waiting, happened=True, by="dana")
    assert "took effect" in step.go_on().told
    assert done() == ["lost"]


def test_after_a_write_broke_the_tools_calls_need_approval(drive, shop):
    step = drive("add_note", {"text": "broken"}, then=[("add_note", {"text": text}) for text in "abc"])
    shop.runtime.reject(*step.waiting, by="dana")
    step = step.go_on()
    assert done() == ["broken"]
    shop.runtime.approve(*step.waiting, by="dana")
    step = step.go_on()
    assert done() == ["broken", "b"]
    shop.runtime.resolve(shop.runtime.calls(status="uncertain")[0].id, happened=True, by="dana")
    shop.runtime.approve(*step.waiting, by="dana")
    assert step.go_on().told == "Noted"
    assert done() == ["broken", "b", "c"]


def test_a_replay_does_not_run_the_tool_again(drive):
    assert [drive("add_note", {"text": "a"}, thread="t").told for _ in range(2)] == ["Noted", "Noted"]
    assert done() == ["a"]


def test_another_step_thread_or_user_is_no_replay(drive):
    note = ("add_note", {"text": "a"})
    drive(*note, thread="t", then=[note, note])  # the second is a repeat, and the third insists
    drive(*note, thread="other")
    drive(*note, thread="t", user="u2")
    assert done() == ["a"] * 4


def test_a_replay_that_names_no_user_is_still_a_replay(drive, shop):
    waiting = drive("refund", {"cents": 5}, thread="t").waiting
    shop.runtime.approve(*waiting, by="dana")
    assert drive("refund", {"cents": 5}, thread="t", user=None).told == "Refunded"
    assert done() == ["u1 5"]


def test_the_taint_holds_for_the_conversation_across_restarts_and_agents(driver, drive, shop):
    drive("read_review", {}, thread="t", then=[("whoami", {})])
    shop.runtime.close()
    later = open_shop(name="another")
    with later.runtime:
        step = driver(later, "add_note", {"text": "a"}, user="u1", thread="t")
        assert "local.read_review" in later.runtime.get_call(*step.waiting).reason
        assert driver(later, "add_note", {"text": "b"}, user="u1", thread="other").told == "Noted"
    assert done() == ["b"]


def test_a_picture_reaches_the_model_as_a_picture(drive):
    text, picture = drive("photo", {}).told
    assert "The shop" in str(text)
    assert getattr(picture, "data", None) == b"hello" or "aGVsbG8=" in str(picture)


def test_the_base_install_imports_no_framework():
    code = "import sys, sayso.integrations.bridge; print({'agents', 'langchain_core', 'pydantic_ai'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
