import pytest

from sayso.store.keys import Key
from tests.postgres import require_postgres
from tests.soak import cluster


@pytest.mark.slow
def test_a_short_soak_of_a_cluster(tmp_path, monkeypatch):
    require_postgres()
    monkeypatch.setenv("SAYSO_KEY", Key().text)
    soak = cluster.run(tmp_path, writes=200, seed=1, faults=("kill_worker", "freeze_worker", "crash_postgres"))
    assert soak.problems == [], (tmp_path / "log").read_text()
    assert soak.figures["writes"] > 200 and soak.takeovers
