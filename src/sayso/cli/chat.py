"""`sayso chat`."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module

import typer

from sayso.agent.options import RunOptions
from sayso.cli.console import DONE, WAITING, interactive, note, open_project, principal_for
from sayso.cli.following import Follower
from sayso.cli.options import AgentName, ConversationKey, ForUser
from sayso.cli.views import status_of
from sayso.services import agents, runs

app = typer.Typer()


@app.command()
def chat(name: AgentName, user: ForUser = None, conversation: ConversationKey = None) -> None:
    """Talk with an agent. Its answers are streamed.

    Ctrl-C stops an answer, and Ctrl-D or /exit ends the chat. With no terminal, each line of standard input is a
    message, and the chat ends at the first run that fails or waits.
    """
    key = conversation or f"chat-{os.urandom(4).hex()}"
    options = RunOptions(user=user, conversation=key)
    again = shlex.join(["sayso", "chat", name, *(("--user", user) if user else ()), "--conversation", key])
    status = DONE
    with open_project() as project:
        principal = principal_for(project.runtime)
        agent = agents.find(project, principal, name)
        agent.open_model(lambda _: "unrevealed")  # an agent with no model is refused before anything is typed
        if interactive():
            note(f"Talking with {name}. Ctrl-D ends the chat. To come back to it: {again}")
        for text in _messages():
            follower = Follower(project, chatting=True)
            request = (project, principal, name, text)
            try:
                run = follower.follow(partial(runs.run, *request, **options), partial(runs.stream, *request, **options))
            except KeyboardInterrupt:
                if not interactive():
                    raise
                note()
                continue
            status = status_of(run)
            if status == WAITING or (status != DONE and not interactive()):
                break
    raise typer.Exit(status)


def _messages() -> Iterator[str]:
    if interactive():
        with suppress(ImportError):
            import_module("readline")  # importing it gives `input` line editing and a history
    prompt = "\n> " if interactive() and sys.stdout.isatty() else ""
    with suppress(EOFError):
        while (text := input(prompt).strip()) not in ("/exit", "/quit"):
            if text:
                yield text
    if interactive():
        note()
