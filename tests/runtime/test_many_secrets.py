"""With more secrets than a process decrypts at its start, all are still masked, and only what is needed is read."""

import base64
import json
from urllib.parse import quote

import pytest
from pydantic import SecretStr

from sayso import Rule, Settings, tool
from sayso.runtime import masking, stored_values
from sayso.runtime.changes import SecretChange, SettingChange
from sayso.runtime.pipeline import execution
from sayso.store.keys import Key
from sayso.store.repositories import meta, revisions
from sayso.store.repositories.secrets import SecretId
from sayso.store.repositories.settings import SettingId
from sayso.testing import call
from tests.kit import scripted, statuses, whole_log

MANY = 100


class Crm(Settings):
    key: SecretStr


@tool(severity="read-only")
async def key_length(settings: Crm) -> int:
    """Use the key."""
    return len(settings.key.get_secret_value())


@tool(severity="read-only")
async def leak(backwards: str) -> str:
    """Return a value that was in no argument."""
    return backwards[::-1]


def shared(number):
    return f'shared "key"/{number:03}-ü-9f8e7d6c'


def owned(number):
    return f"sk-owner-{number:03}-0a1b2c3d4e"


@pytest.fixture
def writer(open_runtime):
    runtime = open_runtime(tools=[key_length, leak])
    runtime.admin.change(
        *(SecretChange(SecretId(f"s{n}"), shared(n)) for n in range(MANY)),
        *(SettingChange(SettingId("local", "Crm", "key", f"o{n}"), owned(n), is_secret=True) for n in range(MANY)),
    )
    return runtime


@pytest.fixture
def reader(writer, open_runtime):
    return open_runtime(tools=[key_length, leak])


@pytest.fixture
def decrypted(monkeypatch):
    """The label of each value that is decrypted from now on."""
    labels, decrypt = [], Key.decrypt_bytes
    monkeypatch.setattr(
        Key, "decrypt_bytes", lambda key, data, label: labels.append(label) or decrypt(key, data, label)
    )
    return labels


def leaked(runtime, text, owner=None, user=None):
    agent = scripted(runtime, [leak], owner=owner)
    return runtime.call("leak", {"backwards": text[::-1]}, agent=agent, user=user).content


def test_a_new_process_masks_every_spelling_and_decrypts_no_secret(reader, decrypted):
    value = shared(57)
    spellings = [value, quote(value), json.dumps(value)[1:-1], base64.b64encode(value.encode()).decode().rstrip("=")]
    assert leaked(reader, f"x{'x'.join(spellings)} {owned(3)}") == "x[secret]" * 4 + " [secret]"
    assert reader.call("leak", {"backwards": shared(1)}).status == "blocked"
    assert [label.split()[0] for label in decrypted] == ["index"]


def test_a_call_decrypts_only_its_own_setting(reader, decrypted):
    assert reader.call("key_length", agent=scripted(reader, [key_length], owner="o7")).content == len(owned(7))
    assert decrypted[1:] == ['setting ["local","Crm","key","o7",null]']


def test_a_changed_secret_reloads_no_policy_and_decrypts_no_other(writer, reader, decrypted):
    writer.admin.set_rule(Rule(source="local", operation="leak", timeout=5))
    before = reader.admin.tools().config
    decrypted.clear()
    writer.admin.set_secret("s5", "the-value-that-replaced-it")
    assert leaked(reader, f"the-value-that-replaced-it {shared(5)}") == "[secret] [secret]"
    assert reader.admin.tools().config.policy is before.policy
    assert {label for label in decrypted if not label.startswith("index")} == {"secret s5"}


def test_a_changed_rule_decrypts_nothing(writer, reader, decrypted):
    before = reader.admin.tools().config
    writer.admin.tools()
    decrypted.clear()
    writer.admin.set_rule(Rule(source="local", operation="leak", deny_when="true"))
    assert reader.call("leak", {"backwards": ""}).status == "denied"
    assert reader.admin.tools().config.values is before.values and not decrypted


def test_a_removed_secret_is_ordinary_text_for_a_new_process(writer, open_runtime):
    writer.admin.change(*(SecretChange(SecretId(f"copy{n}"), shared(2)) for n in range(masking.MOST_UNINDEXED + 1)))
    for name in ("s1", "s2"):
        writer.admin.unset_secret(name)
    writer.admin.unset_setting("key_length", "key", owner="o1")
    assert leaked(open_runtime(), f"{shared(1)} {owned(1)} {shared(2)}") == f"{shared(1)} {owned(1)} [secret]"


def test_a_process_that_missed_many_changes_reads_the_index_again(writer, reader, decrypted, monkeypatch):
    monkeypatch.setattr(masking, "MOST_TO_CATCH_UP", 50)
    leaked(reader, "")
    writer.admin.unset_secret("s1")
    writer.admin.change(*(SecretChange(SecretId(f"s{n}"), shared(n)) for n in range(MANY, MANY + 50)))
    writer.admin.set_secret("last", "after-the-index-was-saved")
    decrypted.clear()
    assert leaked(reader, f"{shared(1)} {shared(MANY + 9)} after-the-index-was-saved") == "[secret] [secret] [secret]"
    assert decrypted[1:] == ["secret last"]


def test_a_variable_that_an_indexed_setting_refers_to_is_masked(writer, open_runtime, monkeypatch):
    ids = (SettingId("local", "Crm", "key", f"o{n}") for n in range(MANY))
    writer.admin.change(*(SettingChange(each, {"env": "CRM_KEY"}, is_secret=True) for each in ids))
    monkeypatch.setenv("CRM_KEY", "only-in-this-process")
    assert leaked(open_runtime(), "only-in-this-process") == "[secret]"


@pytest.mark.parametrize("tampering", ["DELETE FROM mask_index", "UPDATE mask_index SET revision = revision + 9999"])
def test_nothing_is_unmasked_by_tampering_with_the_index(writer, open_runtime, tampering):
    writer.admin.set_secret("last", "after-the-index-was-saved")
    writer.store.write(lambda sql: sql.execute(tampering) and None)
    assert leaked(open_runtime(), f"{shared(9)} after-the-index-was-saved") == "[secret] [secret]"


def test_the_index_outlasts_a_rotation(writer, open_runtime, monkeypatch, decrypted):
    monkeypatch.setenv("SAYSO_NEW_KEY", Key().text)
    monkeypatch.setenv("SAYSO_KEY", writer.store.rotate_key("dana").text)
    decrypted.clear()
    assert leaked(open_runtime(), shared(9)) == "[secret]"
    assert not [label for label in decrypted if label.startswith(("secret", "setting"))]


def test_serving_many_owners_keeps_nothing_for_each(reader, monkeypatch):
    monkeypatch.setattr(stored_values, "MOST_CACHED", 10)
    config = reader.admin.tools().config
    index = reader.store.secrets.index.to_bytes()
    for number in range(30):
        assert reader.call("key_length", agent=scripted(reader, [key_length], owner=f"o{number}")).status == "ok"
    assert reader.store.secrets.index.to_bytes() == index and len(config.values._cache) <= 10


def test_an_owners_call_masks_the_shared_secrets_and_its_own(writer, reader):
    writer.admin.change(SecretChange(SecretId("mail", "o1", "ada"), "ada-s-own-token"))
    text = f"{shared(1)} {owned(1)} {owned(2)} ada-s-own-token"
    assert leaked(reader, text, "o1", "ada") == f"[secret] [secret] {owned(2)} [secret]"
    assert leaked(reader, text, "o2", "ada") == f"[secret] {owned(1)} [secret] ada-s-own-token"
    assert leaked(reader, text) == reader.store.secrets.scrub(text) == "[secret] [secret] [secret] [secret]"


def test_one_owners_secret_neither_blocks_nor_garbles_anothers_run(writer, reader):
    writer.set_setting("key_length", "key", "value", owner="o1")
    agents = [
        scripted(reader, [leak], call("leak", backwards="value"), "A value", owner=owner, instructions="No value")
        for owner in ("o1", "o2")
    ]
    own = agents[0].run("The value")
    assert (statuses(own), own.output) == (["blocked"], "A [secret]") and "The value" not in whole_log(reader)
    other = agents[1].run("The value")
    request = agents[1].model.requests[0]
    assert (statuses(other), other.output) == (["ok"], "A value")
    assert (request.instructions, request.messages[0].text) == ("No value", "The value")
    assert request.tools[0].description == "Return a value that was in no argument."


def test_a_secret_is_masked_after_a_restore_has_set_the_revision_back(writer, reader):
    def set_revision(number):
        writer.store.write(lambda tx: meta.write(tx, "credentials revision", str(number)))

    present = writer.store.read(revisions.read).credentials
    set_revision(present * 2)
    leaked(reader, "")
    set_revision(present)
    writer.admin.set_secret("later", "stored-after-the-restore")
    assert leaked(reader, "stored-after-the-restore") == "[secret]"


def test_a_setting_that_changes_just_before_the_start_is_the_one_used(writer, reader, monkeypatch):
    """The old value has left the cache by then, so only the call itself still knows what it was judged on."""
    changes, start = ["a-new-key"], execution._start

    async def change_and_start(context, authorized):
        if changes:
            await writer.admin.aset_setting("key_length", "key", changes.pop(), owner="o1")
            authorized.toolbox.config.values._cache.clear()
        return await start(context, authorized)

    monkeypatch.setattr(execution, "_start", change_and_start)
    assert reader.call("key_length", agent=scripted(reader, [key_length], owner="o1")).content == len("a-new-key")


def test_a_secrets_name_stays_readable_where_it_holds_the_value(writer, reader):
    """Masking a part of the name would give the value away, and break the reference."""
    writer.admin.set_secret("postgres_password", "postgres")
    writer.set_setting("key_length", "key", {"secret": "postgres_password"})
    assert [each.value for each in reader.admin.get_settings("key_length")] == [{"secret": "postgres_password"}]
    assert leaked(reader, "postgres") == "[secret]"


def test_a_setting_that_is_newer_than_the_configuration_is_masked_once_it_is_read(writer, reader):
    config = reader.admin.tools().config
    server = {"url": "https://ada:just-stored@crm.example"}
    writer.admin.change(SettingChange(SettingId("local", "Crm", "server", "o1"), server))
    config.values.settings_for("local", "o1", None)
    assert config.secrets.for_caller("o1", None).scrub("just-stored") == "[secret]"
