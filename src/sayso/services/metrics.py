"""The deployment's metrics, which are for admins and for tokens that were made to read them."""

from dataclasses import dataclass

from sayso.core.errors import Forbidden
from sayso.runtime import Runtime
from sayso.services.principal import Principal
from sayso.store.repositories import listings, usage_stats
from sayso.store.repositories.countable import TOKENS


@dataclass(frozen=True)
class Metrics:
    """Totals since the store was made, and counts of this moment."""

    calls: dict[tuple[str, str], tuple[float, float]]
    """By tool and status, the number of calls and the milliseconds that they ran for."""
    tokens: dict[tuple[str, str], float]
    """By agent and direction, which is `input` or `output`."""
    waiting_calls: dict[str, int]
    """By status."""
    running_runs: int


def read(runtime: Runtime, principal: Principal) -> Metrics:
    """Return the metrics, all as of one moment."""
    if not (principal.admin or (principal.token and principal.token.scope == "metrics")):
        raise Forbidden("The metrics need an admin, or a token from `sayso tokens create NAME --metrics`.")
    with runtime.store.snapshot() as tx:
        totals = usage_stats.all_time(tx)
        return Metrics(
            calls={
                (each.name, each.measure): (each.count, each.total) for each in totals if each.measure not in TOKENS
            },
            tokens={
                (each.name, each.measure.removesuffix("_tokens")): each.total
                for each in totals
                if each.measure in TOKENS
            },
            waiting_calls={status: listings.count_waiting_calls(tx, status) for status in ("pending", "unknown")},
            running_runs=listings.count_running_runs(tx),
        )
