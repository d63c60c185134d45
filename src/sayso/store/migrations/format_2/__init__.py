"""Format 2. Each module beside this one holds the steps for one subject, and they run in this order."""

from sayso.store.migrations.format_2 import accounts, cache, configuration, conversations, retries, server, worklog
from sayso.store.migrations.steps import Step

STEPS: tuple[Step, ...] = (
    *worklog.STEPS,
    *conversations.STEPS,
    *accounts.STEPS,
    *cache.STEPS,
    *server.STEPS,
    *retries.STEPS,
    *configuration.STEPS,
    "DROP TABLE records",
)
