"""Who may decide which wait: one table of cases, through each interface that the principal can reach."""

import json
from dataclasses import dataclass

import pytest

from sayso.core.errors import Conflict, Forbidden, NotFound
from sayso.core.threads import block
from sayso.runtime.admin import system_user
from sayso.services import approvals, inbox, sessions
from sayso.services.principal import Principal
from sayso.testing import call
from tests.cli.terminal import sayso
from tests.server.kit import ok, script

TOKENS = {
    "admin": {"user": "dana"},
    "operator": {"user": "omar"},
    "the run's user, a reader": {"user": "rita"},
    "editor without the agent": {"user": "edith"},
    "the run's token": {"agent": "support", "user": "rita"},
    "another token": {"agent": "support"},
    "metrics": {"metrics": True},
}
WAITS = {
    "approval": ("shop.refund", {"cents": 1}),
    "external": ("shop.print_label", {}),
    "question": ("basics.ask_user", {}),
    "unknown": ("shop.book_courier", {}),
}
BODIES = {"approve": {}, "reject": {}, "submit": {"result": "Done"}, "resolve": {"happened": True}}
OPTIONS = {"submit": ["--result", '"Done"'], "resolve": ["--happened"]}
ERRORS = {Forbidden: 403, NotFound: 404, Conflict: 409}

CASES = [
    # verb, wait, and the status for each of TOKENS in order
    ("approve", "approval", (200, 200, 403, 404, 403, 403, 403)),
    ("reject", "approval", (200, 200, 403, 404, 403, 403, 403)),
    ("submit", "approval", (409, 409, 403, 404, 403, 404, 403)),
    ("submit", "external", (200, 200, 403, 404, 403, 404, 403)),
    ("reject", "external", (200, 200, 403, 404, 403, 403, 403)),
    ("submit", "question", (200, 200, 200, 404, 200, 404, 403)),
    ("reject", "question", (200, 200, 200, 404, 403, 403, 403)),
    ("resolve", "unknown", (200, 200, 403, 404, 403, 403, 403)),
]


@dataclass
class Interfaces:
    """Each method makes one decision, and returns its outcome as an HTTP status."""

    live: object

    def service(self, bearer, verb, call_id):
        project = self.live.project
        principal = block(sessions.principal_for_bearer(project.runtime, bearer))
        try:
            block(getattr(approvals, verb)(project, principal, call_id, **BODIES[verb]))
        except tuple(ERRORS) as error:
            return ERRORS[type(error)]
        return 200

    def api(self, bearer, verb, call_id):
        return self.live.client(bearer).post(f"/api/v1/calls/{call_id}/{verb}", json=BODIES[verb]).status_code

    def command_line(self, _, verb, call_id):
        return 409 if sayso("calls", verb, call_id, *OPTIONS.get(verb, ())).status else 200


@pytest.fixture(autouse=True)
def in_project_folder(live, monkeypatch):
    monkeypatch.chdir(live.project.folder)


def waiting_call(runtime, wait, label):
    tool, arguments = WAITS[wait]
    arguments = arguments | {"question" if wait == "question" else "order": label}
    made = runtime.call(tool, arguments, agent="support", user="rita")
    assert (made.waits_for or made.status) == wait
    return made


@pytest.mark.parametrize("interface", ["service", "api", "command_line"])
def test_each_principal_gets_the_same_outcome_through_each_interface(live, interface):
    runtime, decide = live.project.runtime, getattr(Interfaces(live), interface)
    bearers = {who: live.token(who, **scope) for who, scope in TOKENS.items()}
    for number, (verb, wait, statuses) in enumerate(CASES):
        made = None
        for who, expected in zip(TOKENS, statuses, strict=True):
            if interface == "command_line" and who != "admin":
                continue
            made = made or waiting_call(runtime, wait, f"{number} {who}")
            assert decide(bearers[who], verb, made.id) == expected, (verb, wait, who)
            after = runtime.get_call(made.id)
            if expected == 200:
                by = f"token {who}" if "agent" in TOKENS[who] else TOKENS[who]["user"]
                assert (after.decided_by or after.settled_by) == (system_user() if interface == "command_line" else by)
                made = None
            else:
                assert after.version == made.version


def test_a_token_may_decline_its_own_question_and_nothing_else(live):
    project = live.project
    principal = block(sessions.principal_for_bearer(project.runtime, live.token(agent="support", user="rita")))
    question, refund = (waiting_call(project.runtime, wait, "A1") for wait in ("question", "approval"))
    assert block(approvals.decline(project, principal, question.id)).status == "rejected"
    with pytest.raises(Forbidden):
        block(approvals.decline(project, principal, refund.id))
    with pytest.raises(Conflict, match="does not wait for the answer"):
        block(approvals.decline(project, Principal.for_command_line(project.runtime.store), refund.id))


def test_the_command_line_does_not_write_to_the_list_of_an_account_of_the_same_name(live):
    project, runtime = live.project, live.project.runtime
    at_terminal = Principal.for_command_line(runtime.store, "dana")
    block(approvals.approve(project, at_terminal, waiting_call(runtime, "approval", "A1").id))
    assert inbox.decided(runtime, block(sessions.principal_for_bearer(runtime, live.token(user="dana")))) == []


def answer_through_gateway(client):
    prefix, name = "io.modelcontextprotocol", "basics.ask_user"
    meta = {f"{prefix}/protocolVersion": "2026-07-28", f"{prefix}/clientCapabilities": {"elicitation": {}}}
    headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": name}

    def send(**more):
        params = {"name": name, "arguments": {"question": "Why?"}, "_meta": meta, **more}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        return ok(client.post("/mcp/support", json=request, headers=headers))["result"]

    reply = {"answer": {"action": "accept", "content": {"answer": "Done"}}}
    send(requestState=send()["requestState"], inputResponses=reply)


def answer_through_a2a(client):
    def send(text, **more):
        message = {"messageId": text, "role": "ROLE_USER", "parts": [{"text": text}], **more}
        request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
        return ok(client.post("/a2a/support", content=json.dumps(request), headers={"A2A-Version": "1.0"}))

    send("Done", taskId=send("Go")["result"]["task"]["id"])


@pytest.mark.parametrize("is_allowed", [True, False])
@pytest.mark.parametrize("interface", ["api", "command_line", "gateway", "a2a"])
def test_every_interface_obeys_the_principals_one_rule(live, monkeypatch, interface, is_allowed):
    runtime, bearer = live.project.runtime, live.token(agent="support", user="rita")
    script(live.project, call("ask_user", question="Why?"), "Thanks.")
    if not is_allowed:
        monkeypatch.setattr(Principal, "may_decide", lambda *_: False)
    if interface in ("gateway", "a2a"):
        {"gateway": answer_through_gateway, "a2a": answer_through_a2a}[interface](live.client(bearer))
    else:
        getattr(Interfaces(live), interface)(bearer, "submit", waiting_call(runtime, "question", "Why?").id)
    [asked] = runtime.calls()
    assert (asked.settled_by is not None, asked.status == "pending") == (is_allowed, not is_allowed)
