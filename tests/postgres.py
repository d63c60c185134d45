"""A real PostgreSQL of the tests' own, on a free loopback port, and fixtures that give each test a database in it."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

from sayso.core.errors import SaysoError
from sayso.store.keys import Key

PASSWORD = "cluster-password"


def binaries():
    """The folder of the newest PostgreSQL's programs, or None."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    found = debian[-1] if debian else shutil.which("initdb")
    return found and Path(found).resolve().parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Cluster:
    """A context manager. Keywords are server settings; without `fsync="off"` it is as durable as any."""

    def __init__(self, parent=None, **settings):
        self.port, self._parent = free_port(), parent
        self._settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""} | settings
        self._numbers = itertools.count(1)
        self._server = None
        # PostgreSQL refuses to run as root, and another user may not be able to reach the repository.
        self._user = {"user": "nobody", "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="sayso-postgres-", dir=self._parent))
        try:
            (self.folder / "password").write_text(PASSWORD)
            for path in (self.folder, self.folder / "password") if self._user else ():
                shutil.chown(path, self._user["user"])
            options = ["--username=sayso", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-sync"]
            if self._spawn("initdb", "--pgdata=data", "--locale=C", *options).wait():
                raise RuntimeError(f"initdb failed: {self.log}")
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self.folder)

    def _spawn(self, program, *arguments):
        with (self.folder / "log").open("a") as log:
            command = [binaries() / program, *arguments]
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **self._user)

    @property
    def pid(self):
        return self._server.pid

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def url(self, database="postgres"):
        return f"postgresql://sayso:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def connect(self, url=None):
        """A plain connection, as an administrator would make one."""
        import psycopg

        return psycopg.connect(url or self.url(), autocommit=True)

    def start(self):
        """Returns once the server takes connections."""
        import psycopg

        self._server = self._spawn("postgres", "-D", "data", *(f"--{k}={v}" for k, v in self._settings.items()))
        deadline = time.monotonic() + 60
        while True:
            try:
                return self.connect().close()
            except psycopg.OperationalError:
                if self._server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"PostgreSQL did not start: {self.log}") from None
                time.sleep(0.05)

    def stop(self, crash=False):
        """With `crash` there is no checkpoint, and the next start recovers from the write-ahead log."""
        if server := self._server:
            server.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            server.wait()
            self._server = None

    def restart(self, crash=False):
        self.stop(crash)
        self.start()

    def create_database(self, options=""):
        """The URL of a new, empty database."""
        name = f"test_{next(self._numbers)}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def drop_database(self, url):
        with self.connect() as connection:
            connection.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


def require_postgres():
    pytest.importorskip("psycopg", reason="the postgres extra is not installed")
    if not binaries():
        pytest.skip("PostgreSQL's server is not installed (Debian: apt-get install postgresql)")


@pytest.fixture(scope="session")
def postgres_cluster():
    """One for each test process. A test that stops it starts it again."""
    require_postgres()
    with Cluster(fsync="off", max_connections=200) as cluster:
        yield cluster


@pytest.fixture
def postgres_url(postgres_cluster, monkeypatch):
    """A new, empty database, with SAYSO_KEY set."""
    from sayso.store.process import stores

    monkeypatch.setenv("SAYSO_KEY", Key().text)
    url = postgres_cluster.create_database()
    yield url
    for store in list(stores):  # one that a test left open would try to seal its log once the database is gone
        if store.location == url.replace(f":{PASSWORD}", ""):
            with suppress(SaysoError):
                store.close()
    postgres_cluster.drop_database(url)
