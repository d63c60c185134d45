"""Removing everything stored under a user's or an agent's name, so that its next holder inherits nothing."""

from dataclasses import replace
from functools import partial

from sayso.core.events import CancelRequested, Changed
from sayso.core.threads import block
from sayso.runtime import lifecycle
from sayso.runtime.changes import AgentChange, agent_leftovers, apply_changes
from sayso.store import Store, Transaction
from sayso.store.audit.entries import encode, new_salt
from sayso.store.repositories import conversations, removals, tokens, user_cache, users, worklog
from sayso.store.repositories.removals import Party
from sayso.store.repositories.versions import Expected


def cancel_runs(store: Store, party: Party, name: str, by: str) -> None:
    """Cancel the open runs of a user or an agent, with the calls that wait in them."""
    for run_id in store.read(partial(removals.open_runs, party=party, name=name)):
        block(lifecycle.cancel(store, run_id, by))


def stop_runs(store: Store, tx: Transaction, party: Party, name: str, by: str) -> None:
    """Ask the open runs of a user or an agent to stop, in the transaction that removes it. No call starts after that.

    `cancel_runs` then ends the runs. After a crash, `Runtime.maintain` does.
    """
    event = store.secrets.clean(CancelRequested(by=by))
    for run_id in removals.open_runs(tx, party, name):
        worklog.append(tx, run_id, worklog.head_of(tx, run_id), [(event, encode(event, new_salt()))])
        store.touch(tx, run_id)
        store.witness.note_events(run_id)


def detach_user(tx: Transaction, name: str) -> None:
    """Separate a user's name from their runs, conversations, cached results, idempotency keys and list of decisions."""
    removals.detach_runs(tx, "user", name)
    conversations.restart_all(tx, user=name)
    user_cache.delete_all(tx, name)


def is_granted(tx: Transaction, agent: str) -> bool:
    """True if the agent has a token, or is open to a user."""
    return bool(tokens.of_agent(tx, agent)) or any(agent in each.user.agents for each in users.list_all(tx))


def revoke_grants(tx: Transaction, agent: str, by: str) -> list[Changed]:
    """Delete an agent's tokens and close it to every user. Returns the changes, for the worklog."""
    changes = []
    for token in tokens.of_agent(tx, agent):
        tokens.delete(tx, token.id)
        changes.append(Changed(what="token", name=token.id, by=by, removed=True))
    for account in users.list_all(tx):
        if agent in account.user.agents:
            user = replace(account.user, agents=tuple(each for each in account.user.agents if each != agent))
            users.update(tx, replace(account, user=user))
            changes.append(Changed(what="user", name=user.name, by=by, value=user.rights()))
    return changes


def remove_agent(store: Store, agent: str, by: str, expected: Expected | None = None) -> None:
    """Remove an agent and everything stored under its name, in one transaction. Its runs stay in the worklog.

    Raises Stale unless the agent still has the `expected` version.
    """

    def require_version(tx: Transaction) -> None:
        if expected:
            expected.require(tx)

    def remove(tx: Transaction) -> None:
        require_version(tx)
        apply_changes(store, tx, [AgentChange(agent, None), *agent_leftovers(tx, agent)], by)
        if revoked := revoke_grants(tx, agent, by):
            store.log(tx, revoked)
        stop_runs(store, tx, "agent", agent, by)
        removals.detach_runs(tx, "agent", agent)
        conversations.restart_all(tx, agent=agent)

    store.read(require_version)  # so that a stale request cancels nothing
    cancel_runs(store, "agent", agent, by)  # first, or a run could resume with the shared settings in place of its own
    store.write(remove)
    cancel_runs(store, "agent", agent, by)  # the runs that began meanwhile
