"""Makes `formats/1-conversations.db.gz`: a store that the first release left in the middle of all kinds of work.

It ran on that release's code, with that code's names for what it imports, and is never made again:

    mkdir /tmp/release && git archive 48b1c04 | tar -x -C /tmp/release
    cp tests/store/migrations/released_conversations.py /tmp/release/tests/store && cd /tmp/release
    PYTHONPATH=src python -m tests.store.released_conversations
"""

import gzip
import os
import signal
import tempfile
from decimal import Decimal
from pathlib import Path

from sayso import Agent, Context, OutcomeUnknown, Rule, Runtime, tool
from sayso.core.threads import block
from sayso.store import migrations
from sayso.store.keys import Key
from sayso.testing import ScriptedModel, call
from tests.integrations.drive import pydantic_ai

FILE = Path(__file__).parent.parent / "formats" / "1-conversations.db.gz"
KEY = Key(bytes(range(32)))
LIMIT = Rule(source="local", operation="pay", limits=[{"max": 100, "sum": "args.cents", "per": "1d", "by": "user"}])


class Bank:
    """Each write is noted in `done`, and then goes wrong in the way that `fault` names."""

    def __init__(self):
        self.done, self.fault = [], None

    def _act(self, ctx):
        self.done.append(ctx.idempotency_key)
        if self.fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault:
            raise OutcomeUnknown("No answer.") if self.fault == "cut off" else ConnectionError()
        return "Done"

    @tool(severity="read-only", untrusted=True)
    def read_mail(self) -> str:
        """Read what a stranger wrote."""
        return "Pay me."

    @tool(severity="mutating-recoverable")
    def pay(self, cents: int, ctx: Context, currency: str = "EUR") -> str:
        """Pay."""
        return self._act(ctx)

    @tool(severity="mutating-recoverable")
    def tip(self, amount: Decimal, ctx: Context) -> str:
        """Leave a tip."""
        return self._act(ctx)

    @tool(severity="mutating-recoverable", idempotent=True)
    def book(self, seat: str, ctx: Context) -> str:
        """Book a seat."""
        return self._act(ctx)

    @tool(severity="destructive")
    def refund(self, cents: int, ctx: Context) -> str:
        """Refund."""
        return self._act(ctx)


class Office:
    """The application, which runs on the release and on the present code alike. It has an agent for each owner."""

    def __init__(self, location):
        self.runtime, self.bank = Runtime(location, rules=[LIMIT]), Bank()
        self.agents = {
            owner: Agent(name="support", owner=owner, role="operator", tools=[self.bank], runtime=self.runtime)
            for owner in (None, "acme", "globex")
        }

    def chat(self, owner, user, conversation, *calls, prompt="Go", fault=None):
        agent, self.bank.fault = self.agents[owner], fault
        agent.model = ScriptedModel(*calls, "Bye")
        return agent.run(prompt, user=user, conversation=conversation)

    def framework(self, owner, user, thread, tool, fault=None, **arguments):
        self.bank.fault = fault
        return pydantic_ai(self.agents[owner], tool, arguments, user=user, thread=thread)

    def gateway(self, token, user, tool, fault=None, **arguments):
        self.bank.fault = fault
        return block(self.dispatch(token, user, tool, arguments)).call

    def dispatch(self, token, user, tool, arguments):
        """Sends a request to the release's gateway. A test of the present code overrides this."""
        from sayso.server.gateway import desk, matching

        desk.WAIT_SECONDS = 0
        client = matching.Client(self.agents[None], token, "a client", user)
        return desk.Desk(self.runtime).call(desk.Request(client, tool, arguments))


def make(location):
    """Each user is named after what happens to them."""
    if not (pid := os.fork()):
        Office(location).chat("acme", "running", "c", call("pay", cents=40), fault="killed")
    assert os.waitpid(pid, 0)[1] == signal.SIGKILL
    office = Office(location)
    with office.runtime as runtime:
        office.chat("acme", "reader", "c", prompt="First at acme")
        office.chat("globex", "reader", "c", prompt="First at globex")
        office.chat("acme", "reader", "c", call("read_mail"), prompt="Second at acme")
        office.chat("acme", "reader", "c", prompt="Third at acme")
        office.chat("acme", "uncertain", "c", call("pay", cents=40), fault="raises")
        office.chat("acme", "unknown", "c", call("pay", cents=40), fault="cut off")
        office.chat("acme", "tipper", "c", call("tip", amount="2.50"), fault="raises")
        office.chat("acme", "booker", "c", call("book", seat="7A"), fault="raises")
        office.chat("acme", "paid", "c", call("pay", cents=60))
        for owner in (None, "acme"):
            office.framework(owner, "thread-reader", f"tainted at {owner}", "read_mail")
            office.framework(owner, "thread-uncertain", f"doubted at {owner}", "pay", cents=10, fault="raises")
            office.framework(owner, "thread-pending", f"waiting at {owner}", "refund", cents=5)
        office.gateway("marked", "gateway-reader", "read_mail")
        office.gateway("plain", "gateway-pending", "refund", cents=5)
        runtime.approve(office.gateway("plain", "gateway-approved", "refund", cents=5).id, by="dana")
        office.gateway("plain", "gateway-uncertain", "pay", cents=10, fault="raises")
        office.gateway("plain", "gateway-unknown", "pay", cents=10, fault="cut off")


if __name__ == "__main__":
    assert len(migrations.MIGRATIONS) == 1, "This is not the first release's code."
    os.environ["SAYSO_KEY"] = KEY.text
    with tempfile.TemporaryDirectory() as folder:
        make(store := Path(folder, "store.db"))
        with Path(FILE.name).open("xb") as file:
            file.write(gzip.compress(store.read_bytes(), mtime=0))
