"""The pool through an outage."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sayso import Runtime, StoreError
from sayso.store.backends import postgres_pool
from sayso.store.backends.postgres_pool import QUOTAS, Use
from tests.store.races import PATIENCE

pytestmark = pytest.mark.slow
WRITERS = QUOTAS[Use.WRITING]


def test_all_connections_come_back_quietly_after_a_long_outage(postgres_url, postgres_cluster, monkeypatch, caplog):
    together = threading.Barrier(WRITERS, timeout=PATIENCE)

    def meet(tx):
        tx.execute("SELECT 1").fetchall()
        together.wait()

    def write_together():
        writes = [threads.submit(runtime.store.write, meet, locks=[]) for _ in range(WRITERS)]
        return {type(write.exception()) for write in writes}

    with Runtime(postgres_url) as runtime, ThreadPoolExecutor(WRITERS) as threads:
        assert write_together() == {type(None)}
        postgres_cluster.stop(crash=True)
        try:
            with monkeypatch.context() as patch:
                patch.setattr(postgres_pool, "RESTART_WAIT", 0)  # so that the pool gives every connection up
                assert [write_together() for _ in range(4)] == [{StoreError}] * 4
        finally:
            postgres_cluster.start()
        assert write_together() == {type(None)}
    assert [record.message for record in caplog.records if record.name == "psycopg.pool"] == []
