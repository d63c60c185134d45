"""A state machine over one gated write: whatever people and crashes do, in whatever order."""

import tempfile
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from sayso import Conflict, OutcomeUnknown, Runtime, StoreError, ToolError, tool
from sayso.core.status import NEXT_STATUSES
from sayso.store.audit.verify import verify

OUTCOMES = {"ok": "ok", "refuses": "failed", "raises": "failed", "lost": "unknown", "crashes": "running"}
ERRORS = {"refuses": ToolError, "raises": OSError, "lost": OutcomeUnknown, "crashes": StoreError}


class GatedWrite(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.attempts, self.licences, self.behaviour = 0, 0, "ok"
        self.status, self.over = "pending", False

        @tool(severity="destructive")
        async def pay() -> str:
            """Pay."""
            self.attempts += 1
            if error := ERRORS.get(self.behaviour):
                raise error("no")  # a StoreError leaves the call as a killed process would: started, and no more
            return "Paid"

        self.runtime = Runtime(Path(self.folder.name, "store.db"), tools=[pay])
        self.call = self.runtime.call("pay", role="operator")

    def decide(self, act, needs, gives):
        self.status = (
            "unknown" if self.status == "running" else self.status
        )  # whoever looks finds the lease holder gone
        try:
            act(self.call.id, by="dana")
        except Conflict:
            assert self.status != needs
        else:
            assert self.status == needs
            self.status = gives
            self.licences += gives == "queued"

    @rule()
    def approve(self):
        self.decide(self.runtime.approve, "pending", "queued")

    @rule()
    def reject(self):
        self.decide(self.runtime.reject, "pending", "rejected")

    @rule(happened=st.booleans())
    def resolve(self, happened):
        gives = "ok" if happened else "failed" if self.over else "queued"
        self.decide(lambda *call, **by: self.runtime.resolve(*call, happened=happened, **by), "unknown", gives)

    @rule(behaviour=st.sampled_from(sorted(OUTCOMES)))
    def resume(self, behaviour):
        self.behaviour = behaviour
        with suppress(StoreError):
            self.runtime.resume(self.call.run_id)
        self.status = {"queued": OUTCOMES[behaviour], "running": "unknown"}.get(self.status, self.status)

    @rule(really=st.integers(0, 3))
    def cancel(self, really):
        if really == 3:
            self.runtime.cancel(self.call.run_id)
            changes = {"pending": "cancelled", "queued": "cancelled", "running": "unknown"}
            self.status, self.over = changes.get(self.status, self.status), True

    @invariant()
    def the_store_agrees_and_each_attempt_had_its_licence(self):
        assert self.runtime.get_call(self.call.id).status == self.status
        assert self.attempts <= self.licences

    def teardown(self):
        steps = [entry.status for entry in self.runtime.store.events(self.call.run_id) if entry.call]
        assert all(after in NEXT_STATUSES[before] for before, after in pairwise(steps))
        assert steps.count("running") == self.attempts
        self.runtime.close()
        assert verify(self.runtime.store).ok
        self.folder.cleanup()


TestGatedWrite = GatedWrite.TestCase
TestGatedWrite.settings = settings(max_examples=60, stateful_step_count=12)
