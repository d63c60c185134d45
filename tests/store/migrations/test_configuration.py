"""The configuration that format 1 kept in `records` holds after the migration."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from sayso import Runtime
from sayso.store.keys import Key
from sayso.store.repositories import mask_index
from tests.kit import scripted
from tests.store.migrations.kit import restore
from tests.store.test_formats import FIXTURES, KEY, find_order, refund

PINS = {"search": {"name": "search", "inputSchema": {"type": "object"}}}
AGENT = {"model": "openai:m", "api_key": "the-stored-agents-own-key"}
RECORDS = [
    ("pin", "tickets", PINS),
    ("pin", "empty", {}),
    ("switch", '["désk","local.refund"]', False),
    ("switch", '["désk","local.find_order"]', True),
    ("agent", "désk", AGENT),
    ("setting", '["local","Payments","key","a \\"cmé",null]', {"value": "the-owners-key", "secret": True}),
    ("setting", '["local","Payments","currency","a \\"cmé","désk"]', {"value": "SEK", "secret": False}),
    *(("secret", f"s{number}", f"stored-value-{number:03}") for number in range(40)),
]


@pytest.fixture
def upgraded(location, monkeypatch):
    """The released store, with more records written in the way that the release wrote them."""
    file, fixture = Path("extended.db"), Path("extended.db.gz")
    file.write_bytes(gzip.decompress((FIXTURES / "1.db.gz").read_bytes()))
    with closing(sqlite3.connect(file)) as old, old:
        for kind, name, value in RECORDS:
            text = json.dumps(value) if kind in ("pin", "switch") else KEY.encrypt(json.dumps(value), f"{kind} {name}")
            old.execute("INSERT INTO records VALUES (?, ?, ?, NULL)", (kind, name, text))
    fixture.write_bytes(gzip.compress(file.read_bytes()))
    restore(fixture, location, monkeypatch)
    with Runtime(location, tools=[find_order, refund]) as runtime:
        with monkeypatch.context() as patched:
            patched.setenv("SAYSO_KEY", Key().text)
            assert len(runtime.admin.secret_names()) == 41  # so the migration needs no key
        monkeypatch.setenv("SAYSO_KEY", KEY.text)
        yield runtime


def test_all_of_the_configuration_is_there(upgraded):
    config = upgraded.admin.tools().config
    assert config.pins == {"tickets": PINS, "empty": {}}
    assert config.switches == {"désk": {"local.refund": False, "local.find_order": True}}
    assert config.agents == {"désk": AGENT}
    assert list(upgraded.admin.stored_rules()) == ["local.find_*"]
    assert config.reveal({"secret": "payments"}) == "not-a-real-key"
    assert {tuple(each[2:]): value for each, value in config.values.all_settings.items()} == {
        ("key", None, None): {"secret": "payments"},
        ("currency", None, "support"): "NOK",
        ("key", 'a "cmé', None): "the-owners-key",
        ("currency", 'a "cmé', "désk"): "SEK",
    }


def test_its_secrets_are_masked_and_indexed_at_the_first_call(upgraded):
    agent = scripted(upgraded, [find_order], owner='a "cmé')
    for secret in ("stored-value-007", "the-owners-key", "the-stored-agents-own-key"):
        assert upgraded.call("find_order", {"order": secret}, agent=agent).status == "blocked"
    assert upgraded.store.read(mask_index.revision)
