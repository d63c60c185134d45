"""The untrusted mark of a gateway token, for admins to see and to reset."""

from functools import partial

from sayso.core.events import Changed
from sayso.store import Store, Transaction
from sayso.store.repositories import conversations


def untrusted_mark(store: Store, token_id: str) -> str | None:
    """What made the token untrusted, if anything did and the mark has not lapsed."""
    return store.read(partial(conversations.untrusted_of_token, token=token_id))


def reset_mark(store: Store, token_id: str, by: str) -> None:
    """Starts the token's conversations afresh, which takes the mark off, and logs who did."""

    def reset(tx: Transaction) -> None:
        untrusted = conversations.untrusted_of_token(tx, token_id)
        conversations.restart_gateway(tx, token_id)
        store.log(tx, [Changed(what="mark", name=token_id, by=by, value=untrusted, removed=True)])

    store.write(reset)
