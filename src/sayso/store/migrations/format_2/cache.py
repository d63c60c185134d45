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
# A cached result keeps its label, so nothing is decrypted. A 'request' record's name and value are hashes, which cannot
# be turned into those of format 2, so these records get a namespace of their own.
_MOVE = """
    INSERT INTO cache SELECT kind, name, NULL, value, expires FROM records WHERE kind = 'cache' AND expires IS NOT NULL;
    INSERT INTO cache SELECT kind, name, value, NULL, expires FROM records
        WHERE kind IN ('session', 'setup', 'collected', 'a2a-answer') AND expires IS NOT NULL;
    INSERT INTO cache SELECT 'format 1 request', name, value, NULL, expires FROM records
        WHERE kind = 'request' AND expires IS NOT NULL;
    DELETE FROM records WHERE kind IN ('cache', 'session', 'setup', 'collected', 'a2a-answer', 'request')
"""

STEPS: tuple[Step, ...] = (_TABLES, _MOVE)
