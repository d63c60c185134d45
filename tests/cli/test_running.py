"""`run`, `chat`, `call`, `calls`, `resume` and `cancel`, with nobody to ask."""

import signal
import subprocess
import time

from sayso.runtime.admin import system_user
from tests.cli.model_server import call
from tests.cli.terminal import COMMAND, sayso, spawn

REFUND = ("call", "shop.refund", "--args", '{"order": "A1", "cents": 900}', "--role", "operator")


def paused(model, *turns):
    model.say(*turns)
    ran = sayso("run", "clerk", "Go", "--json")
    assert (ran.status, ran.json["status"]) == (3, "paused")
    return ran.json["id"], [each["id"] for each in ran.json["pending"] + ran.json["unknown"]]


def test_a_run_prints_only_its_answer_on_standard_output(model):
    model.say(call("hello", name="Ada"), "Greeted.")
    ran = sayso("run", "clerk", "-", input="Greet Ada").ok()
    assert (ran.out, ran.err) == ("Greeted.\n", '  shop.hello {"name": "Ada"} -> ok: Hello, Ada!\n')
    assert model.requests[0]["messages"][-1]["content"] == "Greet Ada"


def test_pause_approve_and_resume_in_three_processes(model, ledger):
    model.say(call("refund", order="A1", cents=900), "Done.")
    ran = spawn("run", "clerk", "Refund", "--user", "u1", input="a\n")
    assert (ran.status, ran.out, ledger()) == (3, "", [])
    approve, _, resume = (line.split()[1:] for line in ran.err.splitlines() if line.startswith("  sayso "))
    spawn(*approve).ok()
    assert ledger() == []
    run = spawn(*resume, "--json").ok().json
    assert (run["output"], run["user"], run["calls"][0]["decided_by"]) == ("Done.", "u1", system_user())
    assert sayso(*resume).ok().out == "Done.\n"
    sayso(*approve).refused(1, "approved")
    assert ledger() == ["A1 900"]


def test_an_edit_and_a_rejection(model, ledger):
    turn = [call("refund", order="A1", cents=900), call("refund", order="B2", cents=5)]
    run, (first, second) = paused(model, turn, "Done.")
    sayso("calls", "approve", first, "--args", '{"order": "A1", "cents": "lots"}').refused(1, "cents")
    assert sayso("resume", run).status == 3
    sayso("calls", "approve", first, "--args", '{"order": "A1", "cents": 400}').ok()
    assert sayso("calls", "reject", second, "--reason", "Too old", "--json").ok().json["status"] == "rejected"
    sayso("resume", run).ok()
    assert ledger() == ["A1 400"] and "Too old" in model.results[1]


def test_an_external_call_is_submitted(model):
    run, (waiting,) = paused(model, call("locate"), "Done.")
    assert f"sayso calls submit {waiting}" in sayso("calls", "show", waiting).out
    sayso("calls", "submit", waiting, "--result", "Oslo").refused(2, "--result is not JSON")
    sayso("calls", "submit", waiting, "--result", '"Oslo"').ok()
    sayso("resume", run).ok()
    assert model.results == ["Oslo"]


def test_an_unknown_outcome_that_happened_is_not_repeated(model, ledger):
    run, (unknown,) = paused(model, call("send"), "Done.")
    assert [each["id"] for each in sayso("calls", "list", "--status", "unknown", "--json").json] == [unknown]
    sayso("calls", "resolve", unknown, "--happened").ok()
    sayso("resume", run).ok()
    assert ledger() == ["sent"]


def test_a_listing_says_that_a_failed_write_may_have_taken_effect(project):
    (project / "ledger").mkdir()  # so that the tool raises
    sayso("call", "send", "--role", "editor")
    assert "may have taken effect" in sayso("calls", "list").ok().out


def test_a_called_agents_approval_is_resumed_through_the_outer_run(project, model, ledger):
    with (project / "sayso.toml").open("a") as file:
        file.write("[sources.desk]\nkind = 'agent'\nagent = 'clerk'\n")
        file.write("[agents.boss]\nmodel = 'openai-chat:test'\nrole = 'operator'\ntools = ['desk.*']\n")

    def delegate(request):
        tool = request["tools"][0]["function"]
        return call(tool["name"], **dict.fromkeys(tool["parameters"]["required"], "Refund"))

    model.say(delegate, call("refund", order="A1", cents=900), "Refunded.", "Delegated.")
    run = sayso("run", "boss", "Go", "--json").json
    assert f"sayso resume {run['id']}" in sayso("calls", "approve", run["pending"][0]["id"]).ok().err
    assert (sayso("resume", run["id"]).ok().out, ledger()) == ("Delegated.\n", ["A1 900"])


def test_cancel(model, ledger):
    run, (waiting,) = paused(model, call("refund", order="A1", cents=1))
    assert sayso("cancel", run, "--json").ok().json["calls"][0]["status"] == "cancelled"
    assert (sayso("calls", "approve", waiting).status, sayso("resume", run).status, ledger()) == (1, 1, [])
    sayso("cancel", sayso("call", "shop.hello", "--args", '{"name": "x"}', "--json").json["run_id"]).refused(
        1, "completed"
    )


def test_a_gated_call_says_how_to_resume(project, ledger):
    ran = sayso(*REFUND)
    assert (ran.status, ran.out, ledger()) == (3, "", [])
    approve, _, resume = (line.split()[1:] for line in ran.err.splitlines() if line.startswith("  sayso "))
    sayso(*approve).ok()
    assert (sayso(*resume).ok().out, ledger()) == ("Refunded\n", ["A1 900"])


def test_a_repeated_key_resumes_the_first_call(project, ledger):
    sayso("calls", "approve", sayso(*REFUND, "--key", "k", "--json").json["id"]).ok()
    assert [sayso(*REFUND, "--key", "k").out for _ in range(2)] == ["Refunded\n"] * 2
    assert ledger() == ["A1 900"]


def test_the_system_user_cannot_be_the_separate_approver(project):
    sayso("tools", "set-operation", "shop", "refund", "--separate-approver").ok()
    sayso("calls", "approve", sayso(*REFUND, "--json").json["id"]).refused(1, "someone else")


def test_a_refused_call_is_status_1(project):
    sayso(*REFUND[:4]).refused(1, "Denied", "--role")
    sayso("call", "shop.hello", "--args", '{"nam": "x"}').refused(1, "Invalid", "nam")
    ran = sayso(*REFUND[:4], "--json")
    assert (ran.status, ran.json["status"]) == (1, "denied")
    assert sayso(*REFUND[:4], "--agent", "clerk").status == 3


def test_a_model_that_refuses_or_has_no_key(model, monkeypatch):
    sayso("run", "clerk", "Go").refused(1, "The script says 400", "sayso log show run_")
    ran = sayso("run", "clerk", "Go", "--json")
    assert (ran.status, ran.json["status"], ran.json["output"]) == (1, "failed", None)
    monkeypatch.delenv("OPENAI_BASE_URL")
    sayso("run", "clerk", "Go").refused(2, "OPENAI_API_KEY")


def test_chat_streams_and_remembers(model):
    model.say("Hi there.", "You are Ada.", "Still Ada.")
    assert (
        sayso("chat", "clerk", "--conversation", "c", input="I am Ada\n\nWho?\n").ok().out
        == "Hi there.\nYou are Ada.\n"
    )
    assert all(request["stream"] for request in model.requests)
    sayso("run", "clerk", "And now?", "--conversation", "c").ok()
    assert [message["content"] for message in model.requests[-1]["messages"]][::2] == ["I am Ada", "Who?", "And now?"]


def test_a_piped_line_never_answers_an_approval(model, ledger):
    model.say(call("refund", order="A1", cents=1))
    assert sayso("chat", "clerk", input="Refund\napprove\n").status == 3
    assert (ledger(), len(model.requests)) == ([], 1)


def test_a_second_ctrl_c_during_a_write_leaves_it_unknown(model, ledger):
    model.say(call("send", wait=True))
    with subprocess.Popen([*COMMAND, "run", "clerk", "Go"], stderr=subprocess.PIPE, text=True) as process:
        while not ledger() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert "Ctrl-C again" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=30)[1]
    assert process.returncode == 130 and "sayso calls list" in errors and "Traceback" not in errors
    (run,) = sayso("log", "list", "--json").json
    assert (run["status"], run["calls"][0]["status"]) == ("cancelled", "unknown")
