"""A write is not repeated by accident, whoever makes the calls.

Each caller has one project for all cases. A case has orders of its own, and each order a limit of 100 cents.
"""

import itertools
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from sayso import Conflict, load
from sayso.services.gateway import dispatcher
from tests.every_caller import remote_bank
from tests.every_caller.callers import CALLERS, MCP_CLIENTS, MODELS, PROGRAMS, python_agent, python_call
from tests.server.live import serving
from tests.sources.servers.loopback import Served

PROJECT = """
[sources]
shop = {{ kind = "python", module = "bank.py" }}
far = {{ kind = "mcp", url = "{url}/mcp", untrusted = false }}
gone = {{ kind = "mcp", url = "{gone}/mcp", untrusted = false }}
browser = {{ kind = "mcp", url = "{url}/mcp", untrusted = false, repeats = "allow", errors = "certain" }}

[agents.support]
description = "Pays for orders."
role = "operator"
tools = ["shop.*", "far.*", "gone.*", "browser.*"]
"""
LIMIT = 'limits = [{ max = 100, sum = "args.cents", per = "30d", by = "args.order" }]'
RULES = [
    ("shop", "pay*", LIMIT),
    ("shop", "pay_in_haste", "timeout = 0.05"),
    ("shop", "pay_again", 'repeats = "allow"'),
    ("shop", "pay_or_nothing", 'errors = "certain"'),
    ("shop", "wire", "requires_approval = false"),
    ("shop", "wire_again", 'requires_approval = false\nrepeats = "allow"'),
    ("far", "pay", f'severity = "mutating-recoverable"\n{LIMIT}'),
    ("gone", "pay", f'severity = "mutating-recoverable"\n{LIMIT}'),
    ("browser", "pay", f'severity = "mutating-recoverable"\n{LIMIT}'),
]
MINUTE, DAY = 60_000, 86_400_000

CERTAIN = [("shop.pay", "ToolError"), ("far.pay", "HTTP 422")]
UNCERTAIN = [("shop.pay", "raises"), ("far.pay", "isError"), ("far.pay", "-32602"), ("far.pay", "HTTP 502")]
UNKNOWN = [("shop.pay_in_haste", "hangs"), ("shop.pay", "cut off"), ("far.pay", "HTTP 408")]
IN_DOUBT = [("shop.pay", "raises"), ("shop.pay", "cut off")]

_numbers = itertools.count(1)


def call_ids(sql):
    return {call_id for (call_id,) in sql.execute("SELECT id FROM calls").fetchall()}


class Case:
    """One order, and the conversation that a caller has about it."""

    def __init__(self, name, live, ask, gone):
        self.caller, self.live, self.runtime, self._ask = name, live, live.project.runtime, ask
        self.stop_the_source_gone = gone.stop
        self.order = f"order-{next(_numbers)}"
        self.start_a_conversation()

    def start_a_conversation(self):
        self.conversation = f"conversation-{next(_numbers)}"

    def pay(self, tool="shop.pay", cents=10, **more):
        return tool, {"order": self.order, "cents": cents, **more}

    def ask(self, *calls, fault="", through=None):
        """One message from the user. Returns the writes that came of it, in order."""
        (self.live.project.folder / "fault").write_text(fault)
        known = self.runtime.store.db.read(call_ids)
        self._go_on = (through or self._ask)(self.conversation, *calls)
        made = map(self.runtime.get_call, sorted(self.runtime.store.db.read(call_ids) - known))
        return [call for call in made if call.tool != "shop.balance"]

    def one(self, call, **options):
        (made,) = self.ask(call, **options)
        return made

    def statuses(self, *calls, **options):
        return [call.status for call in self.ask(*calls, **options)]

    def approve(self, call):
        """Approves the latest call, has its caller go on, and returns the call as it is then."""
        self.runtime.approve(call.id, by="dana")
        return self.go_on(call)

    def go_on(self, call):
        (self.live.project.folder / "fault").write_text("")
        self._go_on()
        return self.runtime.get_call(call.id)

    @property
    def payments(self):
        """The idempotency key of each payment that was made for the order."""
        lines = map(str.split, (self.live.project.folder / "ledger.txt").read_text().splitlines())
        return [key for order, key in lines if order == self.order]

    def let_pass(self, milliseconds):
        """Ages the record of writes, as the clock of another process cannot be set."""
        self.runtime.store.db.write(lambda sql: sql.execute("UPDATE writes SET expires = expires - ?", (milliseconds,)))


@pytest.fixture(scope="module")
def connect(tmp_path_factory):
    """Gives a caller's server and its `ask`. The tests are grouped by caller, so only the latest is kept open."""
    opened = {}

    def connect(name):
        if name not in opened:
            stack.close()
            opened.clear()
            folder = tmp_path_factory.mktemp("bank")
            shutil.copy(Path(__file__).with_name("bank.py"), folder)
            (folder / "fault").touch()
            (folder / "ledger.txt").touch()
            remote, gone = (stack.enter_context(Served(remote_bank.app(folder))) for _ in range(2))
            rules = (f'[[rules]]\nsource = "{source}"\noperation = "{tool}"\n{keys}\n' for source, tool, keys in RULES)
            (folder / "sayso.toml").write_text(PROJECT.format(url=remote.url, gone=gone.url) + "".join(rules))
            live = stack.enter_context(serving(stack.enter_context(load(folder))))
            opened[name] = live, stack.enter_context(CALLERS[name](live)), gone
        return opened[name]

    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setattr(dispatcher, "WAIT_SECONDS", 0)
        yield connect


@pytest.fixture(scope="module", params=CALLERS)
def caller(request):
    return request.param


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Unlike other tests, these share their stores, and so what the machine remembers of them."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def case(caller, connect):
    return Case(caller, *connect(caller))


@pytest.mark.parametrize(("tool", "fault"), CERTAIN)
def test_a_write_that_certainly_failed_gives_its_reservation_back_and_runs_again(case, tool, fault):
    first = case.one(case.pay(tool, 60), fault=fault)
    assert (first.status, first.uncertain, case.payments) == ("failed", False, [])
    assert case.one(case.pay(tool, 60)).status == "ok"
    assert len(case.payments) == 1


@pytest.mark.parametrize(("tool", "fault"), UNCERTAIN + UNKNOWN)
def test_a_write_that_may_have_acted_keeps_its_reservation_and_holds_an_equal_call(case, tool, fault):
    first = case.one(case.pay(tool, 40), fault=fault)
    assert (first.status, first.uncertain) == (("unknown", False) if (tool, fault) in UNKNOWN else ("failed", True))
    case.start_a_conversation()
    again = case.one(case.pay(tool, 40.0, currency="EUR"))
    assert (again.status, again.earlier_attempt, again.repeat) == ("pending", first.id, False)
    case.start_a_conversation()
    assert case.one(case.pay(tool, 61)).status == "limited"
    assert len(case.payments) == 1


def test_a_write_that_succeeded_keeps_its_reservation(case):
    assert case.statuses(case.pay(cents=60), case.pay(cents=41), case.pay(cents=40)) == ["ok", "limited", "ok"]
    assert len(case.payments) == 2


@pytest.mark.parametrize(("tool", "fault"), IN_DOUBT)
def test_the_very_same_request_does_not_run_again(case, tool, fault):
    first = case.one(case.pay(tool), fault=fault)
    stands_for_the_first = first.status == "unknown" and case.caller in MCP_CLIENTS
    assert case.statuses(case.pay(tool)) == ([] if stands_for_the_first else ["pending"])
    assert len(case.payments) == 1


def test_calls_are_equal_by_their_validated_arguments(case):
    first = case.one(case.pay(), fault="raises")
    case.start_a_conversation()
    assert case.one(case.pay(cents="10", fee="0.50")).earlier_attempt == first.id
    case.start_a_conversation()
    assert case.one(case.pay(currency="USD")).status == "ok"


@pytest.mark.parametrize("other", [python_call, python_agent])
def test_uncertainty_passes_from_one_caller_to_another(case, other):
    with other(case.live) as through:
        first = case.one(case.pay(), fault="raises")
        assert case.one(case.pay(), through=through).earlier_attempt == first.id
        case.start_a_conversation()
        first = case.one(case.pay(cents=20), fault="cut off", through=through)
        case.start_a_conversation()
        assert case.one(case.pay(cents=20)).earlier_attempt == first.id
    assert len(case.payments) == 2


def test_uncertainty_does_not_pass_to_another_user_or_subject(case):
    case.one(case.pay(), fault="raises")
    (case.live.project.folder / "fault").write_text("")
    for who in ({"user": "u2"}, {"user": "u1", "subject": "ticket 7"}):
        assert case.runtime.call(*case.pay(), agent="support", **who).status == "ok"


@pytest.mark.parametrize(("fault", "after_a_day"), [("raises", "ok"), ("cut off", "pending")])
def test_a_day_ends_uncertainty_but_not_an_unknown_outcome(case, fault, after_a_day):
    case.one(case.pay(), fault=fault)
    case.let_pass(DAY - 5 * MINUTE)
    case.start_a_conversation()
    assert case.one(case.pay(cents="10")).status == "pending"
    case.let_pass(5 * MINUTE)
    case.start_a_conversation()
    assert case.one(case.pay(currency="EUR")).status == after_a_day


def test_reconcile_is_asked_at_once(case):
    tool = "shop.pay_and_check"
    undone = case.one(case.pay(tool, 60), fault="raises before acting")
    assert (undone.status, undone.uncertain, case.payments) == ("failed", False, [])
    done = case.one(case.pay(tool, 60), fault="raises")
    assert (done.status, done.uncertain, case.payments) == ("ok", False, [done.id])
    assert case.one(case.pay(tool, 41)).status == "limited"
    assert case.one(case.pay("shop.pay_and_shrug"), fault="raises").uncertain


@pytest.mark.parametrize(("happened", "status", "later"), [(True, "ok", "limited"), (False, "failed", "ok")])
def test_a_person_settles_an_uncertain_write(case, happened, status, later):
    first = case.one(case.pay(cents=60), fault="raises" if happened else "raises before acting")
    settled = case.runtime.resolve(first.id, happened=happened, by="dana")
    assert (settled.status, settled.uncertain) == (status, False)
    with pytest.raises(Conflict):
        case.runtime.resolve(first.id, happened=not happened, by="dana")
    assert case.one(case.pay(cents=1)).status == "ok"
    again = case.one(case.pay(cents=60, currency="EUR"))
    assert (again.status, again.earlier_attempt, len(case.payments)) == (later, None, 2)


@pytest.mark.parametrize("happened", [True, False])
def test_a_person_settles_an_unknown_write(case, happened):
    first = case.one(case.pay(cents=40), fault="cut off")
    case.runtime.resolve(first.id, happened=happened, by="dana")
    assert case.go_on(first).status == "ok"
    assert case.payments == [first.id] * (1 if happened else 2)
    case.start_a_conversation()
    assert case.statuses(case.pay(cents=40, currency="EUR"), case.pay(cents=21)) == ["ok", "limited"]


@pytest.mark.parametrize(("tool", "fault"), [*IN_DOUBT, ("far.pay", "-32602"), ("far.pay", "isError")])
def test_uncertainty_holds_the_tools_other_calls_in_the_conversation(case, tool, fault):
    """Except after a remote tool's own error report. A program's calls are in no conversation."""
    first = case.one(case.pay(tool), fault=fault)
    assert case.one(case.pay("shop.wire")).status == "ok"
    other, held = case.one(case.pay(tool, 11)), case.caller in MODELS and fault != "isError"
    assert (other.status, other.earlier_attempt) == (("pending", first.id) if held else ("ok", None))
    case.start_a_conversation()
    assert case.one(case.pay(tool, 12)).status == "ok"


def test_an_approval_leaves_the_uncertainty_about_the_earlier_call(case):
    first = case.one(case.pay(), fault="raises")
    assert case.approve(case.one(case.pay(cents="10"))).status == "ok"
    case.start_a_conversation()
    third = case.one(case.pay(currency="EUR"))
    assert (third.status, third.earlier_attempt, len(case.payments)) == ("pending", first.id, 2)


def test_an_approval_does_not_cover_an_uncertainty_that_arose_after_the_request(case):
    case.one(case.pay(), fault="raises")
    shown = case.one(case.pay(cents="10"))
    unseen = case.runtime.call(*case.pay(), agent="support", user="u1")
    case.runtime.approve(unseen.id, by="dana")
    (case.live.project.folder / "fault").write_text("raises")
    assert case.live.project.resume(unseen.run_id).calls[0].uncertain
    asked_again = case.approve(shown)
    assert (asked_again.status, len(case.payments)) == ("pending", 2)
    assert unseen.id in asked_again.reason


def test_an_idempotent_write_keeps_its_first_key_until_it_succeeds(case):
    pay = case.pay("shop.pay_by_key")
    first, second = case.ask(pay, pay, fault="raises")
    assert (first.uncertain, second.uncertain) == (True, True)
    case.start_a_conversation()
    third, fourth = case.ask(case.pay("shop.pay_by_key", "10"), pay)
    assert (third.status, fourth.status) == ("ok", "ok")
    assert case.payments == [first.id, first.id, first.id, fourth.id]


def test_an_idempotent_write_gets_a_new_key_after_a_day(case):
    first = case.one(case.pay("shop.pay_by_key"), fault="raises")
    case.let_pass(DAY)
    second = case.one(case.pay("shop.pay_by_key"))
    assert case.payments == [first.id, second.id]


def test_a_repeat_is_not_run_until_the_model_insists(case):
    calls = case.ask(case.pay(), ("shop.balance", {}), case.pay(cents="10"), case.pay())
    if case.caller in PROGRAMS:
        assert ([call.status for call in calls], len(case.payments)) == (["ok", "ok", "ok"], 3)
        return
    first, repeat, insisted = calls
    assert (repeat.status, repeat.repeat, repeat.earlier_attempt) == ("limited", True, first.id)
    assert first.content in repeat.content and "later reply" in repeat.content
    assert case.payments == [first.id, insisted.id]


def test_a_destructive_repeat_needs_approval(case):
    first, repeat = case.ask(case.pay("shop.wire"), case.pay("shop.wire"))
    if case.caller in MODELS:
        assert (repeat.status, repeat.repeat, repeat.earlier_attempt) == ("pending", True, first.id)
        assert case.payments == [first.id]
        case.approve(repeat)
    assert case.payments == [first.id, repeat.id]


def test_after_a_message_from_the_user_an_equal_write_is_no_repeat(case):
    """MCP shows no messages, so there only ten minutes do the same."""
    for tool, held in [("shop.pay", "limited"), ("shop.wire", "pending")]:
        assert case.one(case.pay(tool)).status == "ok"
        case.let_pass(9 * MINUTE)
        assert case.one(case.pay(tool)).status == (held if case.caller in MCP_CLIENTS else "ok")
    case.let_pass(MINUTE)
    assert case.one(case.pay("shop.wire", "10")).status == "ok"


def test_only_the_previous_write_of_the_conversation_can_be_repeated(case):
    assert case.statuses(case.pay(), case.pay(cents=11), case.pay()) == ["ok", "ok", "ok"]
    case.start_a_conversation()
    assert case.one(case.pay()).status == "ok"


@pytest.mark.parametrize("tool", ["shop.pay_again", "shop.wire_again", "browser.pay"])
def test_a_rule_or_a_source_may_allow_repeats(case, tool):
    assert case.statuses(case.pay(tool), case.pay(tool)) == ["ok", "ok"]
    assert len(case.payments) == 2


@pytest.mark.parametrize(("tool", "fault"), [("shop.pay_or_nothing", "raises"), ("browser.pay", "isError")])
def test_a_rule_or_a_source_may_say_that_errors_are_certain(case, tool, fault):
    first = case.one(case.pay(tool, 60), fault=fault)
    assert (first.status, first.uncertain) == ("failed", False)
    assert case.one(case.pay(tool, 60)).status == "ok"


def test_a_protocol_error_is_no_error_report_and_stays_uncertain(case):
    assert case.one(case.pay("browser.pay"), fault="-32602").uncertain


def test_a_write_that_was_never_sent_gives_its_reservation_back_and_is_tried_again(case):
    assert case.one(case.pay("gone.pay")).status == "ok"
    case.stop_the_source_gone()
    calls = case.ask(case.pay("gone.pay", 60))  # none, if a framework's list has already lost the tool
    calls += [case.runtime.call(*case.pay("gone.pay", 60), agent="support", user="u1") for _ in range(2)]
    assert {(call.status, call.uncertain) for call in calls} == {("failed", False)}
    assert len(case.payments) == 1
