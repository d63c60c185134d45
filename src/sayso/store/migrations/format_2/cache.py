"""The records that expire move to the cache, and the hash key gets a table."""

from sayso.store.migrations.steps import Step

_TABLES = """
    CREATE TABLE cache (
        namespace {id} NOT NULL, name {id} NOT NULL, value TEXT, encrypted TEXT, expires BIGINT NOT NULL,
        PRIMARY KEY (namespace, name)
    );
    CREATE INDEX cache_expiring ON cache (expires);
    CREATE TABLE hash_keys (name {id} PRIMARY KEY, encrypted TEXT NOT NULL)
"""
# A cached result keeps its label, so nothing is decrypted. A record of the kind 'request' is not moved: format 2 names
# idempotent requests differently, and the key of a run that one started is in `runs`.
_MOVE = """
    INSERT INTO cache SELECT kind, name, NULL, value, expires FROM records WHERE kind = 'cache' AND expires IS NOT NULL;
    INSERT INTO cache SELECT kind, name, value, NULL, expires FROM records
        WHERE kind IN ('session', 'setup', 'collected', 'a2a-answer') AND expires IS NOT NULL;
    DELETE FROM records WHERE kind IN ('cache', 'session', 'setup', 'collected', 'a2a-answer', 'request')
"""

STEPS: tuple[Step, ...] = (_TABLES, _MOVE)
