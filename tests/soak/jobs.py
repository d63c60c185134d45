"""The soak's work. In each job, a caller keeps asking for writes that must each happen exactly once.

A job's name is its kind, its tool and a number. Any process can take a job a step further from what is stored.
"""

import fcntl
import json
import random
from collections import Counter
from contextlib import suppress

from sayso import Agent, Conflict, Rule, Runtime
from sayso.core.messages import Reply, ToolMessage, UserMessage
from sayso.core.threads import block
from sayso.services.gateway.client import GatewayClient
from sayso.services.gateway.dispatcher import CallDispatcher, GatewayRequest
from sayso.services.principal import Principal
from sayso.testing import call
from tests.soak.ledger import Ledger

TURNS = [["append"], ["look", "look", "append"], ["reconciled"], ["gated", "append"], ["keyed"], ["append"]]
TOOLS = ["append", "ungated", "gated", "reconciled", "keyed"]
KINDS = [kind for tool in TOOLS for kind in ("run-all", f"rerun-{tool}", f"gateway-{tool}")]
ALREADY_DONE = "This was done already."
RULES = [
    Rule(source="local", operation="*", limits=[{"max": 10**9, "per": "1h"}]),
    Rule(source="local", operation="ungated", requires_approval=False),
]


def plan_of(job):
    """Returns the job's replies, each a list of tools with their labels."""
    kind, tool, _ = job.split("-")
    turns = TURNS if kind == "run" else [[tool]]
    return [[(name, f"{number}.{place}") for place, name in enumerate(turn)] for number, turn in enumerate(turns)]


class Stubborn:
    """A model that asks again for every call until it succeeds, or it is told that it was done already.

    It also asks once more for the last call of a long run. With the prompt's `give_up` it asks only once.
    """

    name = "stubborn:model"

    async def reply(self, request, on_text=None):
        asked, done, waiting = Counter(), set(), []
        for message in request.messages:
            if isinstance(message, UserMessage):
                prompt = json.loads(message.text)
            elif isinstance(message, Reply):
                waiting = [json.loads(each.arguments)["label"] for each in message.calls]
                asked.update(waiting)
            elif isinstance(message, ToolMessage):
                label = waiting.pop(0)
                told = ALREADY_DONE in message.text or "has just succeeded" in message.text
                if not message.failed or told or prompt["give_up"]:
                    done.add(label)
        plan = plan_of(prompt["job"])
        for turn in plan:
            if calls := tuple(call(name, label=label) for name, label in turn if label not in done):
                return Reply(calls=calls)
        name, label = plan[-1][-1]
        if len(plan) > 1 and asked[label] == 1:
            return Reply(calls=(call(name, label=label, version="1"),))
        return Reply("Done")


class Worker:
    """An application, its gateway's clients, and a careful person who can look into the ledger."""

    def __init__(self, folder):
        self.ledger, self.runtime = Ledger(folder / "ledger"), Runtime(folder / "store.db", rules=RULES)
        self.agent = Agent(
            Stubborn(), name="clerk", tools=[self.ledger], role="operator", runtime=self.runtime, max_steps=200
        )
        self.dispatcher = CallDispatcher(self.runtime)

    def advance(self, job):
        """Advances the job. Returns True once it is finished and all its calls are settled."""
        step = {"run": self._run, "rerun": self._rerun, "gateway": self._send}[job.partition("-")[0]]
        with suppress(Conflict):  # the other process is working on this job
            if step(job):
                for each in self.runtime.calls(user=job):
                    if each.uncertain or each.status == "unknown":
                        self._settle(each)
                return True
        return False

    def _resume(self, job, key, give_up=False):
        run = self.agent.start(json.dumps({"job": job, "give_up": give_up}), user=job, key=key)
        run = self.agent.resume(run.id)
        for waiting in run.pending:
            self._decide(waiting)
        return run

    def _run(self, job):
        run = self._resume(job, "last")
        for lost in run.unknown:
            self._settle(lost)
        return run.status.ended

    def _rerun(self, job):
        """The application drops a run whose write did not succeed, and starts another, before anyone has looked."""
        first = self._resume(job, "first", give_up=True)
        if first.unknown:
            first = self.runtime.cancel(first.id)
        return first.status.ended and (first.calls[0].status == "ok" or self._run(job))

    def _send(self, job):
        """A gateway's client, which sends its request again when a reply is lost, and respells it after an error.

        To send it again after a repeat was refused is to insist. So that one reply always arrives.
        """
        answered = self.ledger.folder.parent / "answered" / job
        with (self.ledger.folder / job).open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            earlier = Counter(each.status for each in self.runtime.calls(user=job))
            [[(tool, label)]] = plan_of(job)
            # An idempotent tool's calls are never repeats, so its successes are not lost either.
            if answered.exists() or earlier["limited"] or (tool == "keyed" and earlier["ok"]):
                return True
            arguments = {"label": label, "version": "1.0" + "0" * earlier["failed"]}
            client = GatewayClient(self.agent, Principal.for_command_line(self.agent.runtime.store, "client"), job, job)
            made = block(self.dispatcher.call(GatewayRequest(client, tool, arguments))).call
            if made.status == "pending":
                self._decide(made)
            elif made.status == "unknown":
                self._settle(made)
            reply_lost = made.status == "ok" and (not earlier or random.random() < 0.5)
            if made.status in ("ok", "limited", "rejected") and not reply_lost:
                answered.touch()
                return True
            return False

    def _decide(self, waiting):
        """The person looks into the ledger only if they are shown an earlier attempt."""
        if waiting.earlier_attempt and self.ledger.has_label(waiting.user, waiting.arguments["label"]):
            self.runtime.reject(waiting.id, by="approver", reason=ALREADY_DONE)
        else:
            self.runtime.approve(waiting.id, by="approver")

    def _settle(self, doubted):
        """The `version` keeps this from answering for a later attempt, which the other process may have made by now."""
        happened = self.ledger.has_key(doubted.user, doubted.idempotency_key)
        self.runtime.resolve(doubted.id, happened=happened, by="approver", version=doubted.version)
