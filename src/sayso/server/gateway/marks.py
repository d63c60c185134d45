"""The untrusted mark of a gateway token, for admins to see and to reset."""

from functools import partial

from sayso.core.events import Changed
from sayso.store import Store, conversations
from sayso.store.driver import Sql


def untrusted_mark(store: Store, token_id: str) -> str | None:
    """What made the token untrusted, if anything did and the mark has not lapsed."""
    return store.db.read(partial(conversations.untrusted_of_token, token=token_id))


def reset_mark(store: Store, token_id: str, by: str) -> None:
    """Starts the token's conversations afresh, which takes the mark off, and logs who did."""

    def reset(sql: Sql) -> None:
        untrusted = conversations.untrusted_of_token(sql, token_id)
        conversations.restart_gateway(sql, token_id)
        store.log(sql, [Changed(what="mark", name=token_id, by=by, value=untrusted, removed=True)])

    store.db.write(reset)
