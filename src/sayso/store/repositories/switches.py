"""The tools that an admin has turned on or off for an agent, over what the agent declares."""

from dataclasses import dataclass

from sayso.store.backends.driver import Transaction
from sayso.store.repositories import revisions


@dataclass(frozen=True)
class Switch:
    agent: str
    tool: str
    """As `source.operation`."""
    on: bool


def read_all(tx: Transaction) -> list[Switch]:
    rows = tx.execute("SELECT agent, tool, is_on FROM switches ORDER BY agent, tool").fetchall()
    return [Switch(agent, tool, bool(on)) for agent, tool, on in rows]


def of_agent(tx: Transaction, agent: str) -> list[Switch]:
    rows = tx.execute("SELECT tool, is_on FROM switches WHERE agent = ? ORDER BY tool", (agent,)).fetchall()
    return [Switch(agent, tool, bool(on)) for tool, on in rows]


def put(tx: Transaction, switch: Switch) -> None:
    query = "INSERT INTO switches VALUES (?, ?, ?) ON CONFLICT (agent, tool) DO UPDATE SET is_on = excluded.is_on"
    tx.execute(query, (switch.agent, switch.tool, int(switch.on)))
    revisions.advance_policy(tx)


def delete(tx: Transaction, agent: str, tool: str) -> None:
    tx.execute("DELETE FROM switches WHERE agent = ? AND tool = ?", (agent, tool))
    revisions.advance_policy(tx)
