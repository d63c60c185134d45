"""Following a run from the terminal: showing it as it goes, and asking whenever it waits."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial

import typer

from sayso.cli import prompts, views
from sayso.cli.console import emit, interactive, note, out, principal_for, stdout
from sayso.cli.text import joined
from sayso.core.results import CallUpdate, Run, TextUpdate, Update
from sayso.core.status import CallStatus, RunStatus
from sayso.core.threads import block
from sayso.project import Project
from sayso.services import runs
from sayso.services.principal import Principal


@dataclass
class Follower:
    """Prints a run: the model's text on standard output, and everything about calls on standard error.

    A `live` follower streams the text. Any other prints only the final answer, which is what a pipe needs.
    """

    project: Project
    as_json: bool = False
    chatting: bool = False
    _reported: set[tuple[str, CallStatus]] = field(default_factory=set)
    _background: bool = False
    _streamed: bool = False
    _mid_line: bool = False

    @property
    def principal(self) -> Principal:
        return principal_for(self.project.runtime)

    @property
    def live(self) -> bool:
        return not self.as_json and (self.chatting or stdout().isatty())

    def follow(self, whole: Callable[[], Run], updates: Callable[[], AsyncGenerator[Update, None]]) -> Run:
        """Advance a run through `updates` if live, or else through `whole`. Resume it after each decision."""
        run, left = self._advance(whole, updates), set[str]()
        asks = interactive() and not self.as_json
        try:
            while asks and run.status is RunStatus.PAUSED and self._ask(run, left):
                run = self._resume(run.id)
        except KeyboardInterrupt:
            if (run := runs.get(self.project.runtime, self.principal, run.id).run).status is RunStatus.PAUSED:
                note()
                views.note_waiting(run, described=True)
            raise
        self._conclude(run, described=asks and run.status is RunStatus.PAUSED)
        return run

    def resume(self, run_id: str) -> Run:
        """Do what `follow` does, for a run that exists."""
        details = runs.get(self.project.runtime, self.principal, run_id)
        self._reported.update((call.id, call.status) for call in details.run.calls)
        self._background = details.in_background
        request = (self.project, self.principal, run_id)
        return self.follow(partial(runs.resume, *request), partial(runs.stream_resume, *request))

    def _resume(self, run_id: str) -> Run:
        request = (self.project, self.principal, run_id)
        return self._advance(partial(runs.resume, *request), partial(runs.stream_resume, *request))

    def _ask(self, run: Run, left: set[str]) -> bool:
        """Ask about each waiting call that is not in `left`, and add those that are left. True if any was decided."""
        calls = [call for call in views.waiting(run) if call.id not in left]
        for call in calls:
            if self.chatting:
                prompts.drop_typed_ahead()
            if not prompts.decide(self.project, self.principal, call):
                left.add(call.id)
        return any(call.id not in left for call in calls)

    def _advance(self, whole: Callable[[], Run], updates: Callable[[], AsyncGenerator[Update, None]]) -> Run:
        try:
            run = block(self._watch(updates())) if self.live else whole()
        except KeyboardInterrupt:
            fate = "left for a server or worker" if self._background else "cancelled"
            note(f"\nThe run is {fate}. What became of its calls is in: sayso calls list", end="")
            raise
        finally:
            self._end_line()
        for call in run.calls if run.prompt and not self.as_json else ():
            self._report(CallUpdate("result", call))
        return run

    async def _watch(self, updates: AsyncGenerator[Update, None]) -> Run:
        async with aclosing(updates):
            async for update in updates:
                if isinstance(update, TextUpdate):
                    out(update.text, end="")
                    self._streamed = True
                    self._mid_line = not update.text.endswith("\n") if update.text else self._mid_line
                elif isinstance(update, CallUpdate):
                    self._end_line()
                    self._streamed = False
                    self._report(update)
                else:
                    run = update.run
        return run

    def _report(self, update: CallUpdate) -> None:
        call = update.call
        if update.type == "result" and call.status.settled and (call.id, call.status) not in self._reported:
            self._reported.add((call.id, call.status))
            views.note_outcome(call)

    def _end_line(self) -> None:
        if self._mid_line:
            self._mid_line = False
            out()

    def _conclude(self, run: Run, *, described: bool) -> None:
        if self.as_json:
            emit(run)
        elif run.status is RunStatus.COMPLETED and not self._streamed and not run.erased:
            out(views.as_result(run.answer))
        if run.status is RunStatus.FAILED:
            note(f"Error: {joined(run.error or 'The run failed.')} (sayso log show {run.id})")
            if run.resumable:
                note(f"Once the model is back, resume with:\n  sayso resume {run.id}")
        elif run.status is RunStatus.RUNNING and run.error:
            note(f"A server or worker will try again: {joined(run.error)}")
        elif run.status is RunStatus.CANCELLED:
            note(f"The run {run.id} was cancelled.")
        if not self.as_json:
            views.note_waiting(run, described=described)


def exit_for(run: Run) -> typer.Exit:
    """Return the exception that ends the command with the exit status for a run."""
    return typer.Exit(views.status_of(run))
