"""Changes through `runtime.admin`: what is refused, what is masked, and changes that are made at once."""

import asyncio

import pytest
from pydantic import SecretBytes, SecretStr

from sayso import ConfigError, Conflict, NotFound, Rule, Settings, tool
from sayso.store.repositories.versions import ABSENT

RULE = Rule(source="local", operation="say", timeout=5)


class Keys(Settings):
    one: SecretStr | None = None
    several: list[SecretStr] = []  # noqa: RUF012
    raw: SecretBytes = SecretBytes(b"")
    required: SecretStr = SecretStr("")


@tool(severity="read-only")
async def say(text: str) -> str:
    """Say it."""
    return text


@tool(severity="read-only")
async def lengths(settings: Keys) -> list[int]:
    """Use the keys."""
    return [len(each.get_secret_value()) for each in (*settings.several, settings.raw)]


@pytest.fixture
def runtime(open_runtime):
    return open_runtime(tools=[say, lengths])


def is_masked(runtime, text):
    return runtime.call("say", {"text": text}).status == "blocked"


async def at_once(*changes):
    """The types of the outcomes of changes that all read before any of them has written."""
    return [type(outcome) for outcome in await asyncio.gather(*changes, return_exceptions=True)]


def test_secrets_in_a_list_or_in_bytes_are_stored_whole_and_masked(runtime, open_runtime):
    runtime.set_setting("lengths", "several", [SecretStr("first-key"), "the-second-key"])
    runtime.set_setting("lengths", "raw", SecretBytes(b"key-in-bytes"))
    other = open_runtime(tools=[say, lengths])
    assert all(is_masked(other, text) for text in ("first-key", "the-second-key", "key-in-bytes"))
    assert other.call("lengths").content == [9, 14, 12]


def test_what_was_never_stored_as_a_secret_is_not_masked(runtime):
    runtime.set_setting("lengths", "one", None)
    with pytest.raises(ConfigError):
        runtime.set_setting("lengths", "required", None)
    runtime.admin.set_secret("taken", "its-value")
    with pytest.raises(Conflict):
        runtime.admin.set_secret("taken", "refused", version=ABSENT)
    assert runtime.store.secrets.scrub("None refused its-value") == "None refused [secret]"


@pytest.mark.parametrize("value", [{"secret": 5}, {"env": "NAME", "prefix": None}])
def test_a_reference_is_made_of_text(runtime, value):
    with pytest.raises(ConfigError, match="are text"):
        runtime.set_setting("lengths", "one", value)


def test_a_name_that_no_caller_can_have_is_refused(runtime):
    for refused in (
        lambda: runtime.set_setting("lengths", "one", "a-key", owner="a\0b"),
        lambda: runtime.admin.get_settings("lengths", agent="a\0b"),
        lambda: runtime.admin.unset_setting("lengths", "one", owner=5),
        lambda: runtime.admin.switch("a\0b", "say", False),
        lambda: runtime.admin.set_secret("name", None),
    ):
        with pytest.raises(ConfigError, match="text"):
            refused()


def test_a_switch_is_reset_under_the_name_that_set_it(runtime):
    runtime.admin.switch("desk", "say", False)
    assert runtime.admin.tools().config.switches == {"desk": {"local.say": False}}
    runtime.admin.switch("desk", "say", None)
    assert runtime.admin.tools().config.switches == {}


def test_a_blank_digest_or_a_pattern_accepts_nothing(runtime):
    with pytest.raises(Conflict):
        runtime.admin.accept("local", "")
    with pytest.raises(ConfigError, match="one source"):
        runtime.admin.accept("*")


def test_a_rule_never_replaces_another_whose_id_is_its_label(runtime):
    rule_id = runtime.admin.add_rule(RULE)
    runtime.admin.set_rule(other := Rule(source="local", operation=rule_id.removeprefix("local."), timeout=9))
    assert {rule.label for rule in runtime.admin.stored_rules().values()} == {RULE.label, other.label}


def test_of_two_equal_changes_at_once_one_is_refused(runtime):
    admin = runtime.admin
    admin.set_secret("name", "a-value")
    admin.set_setting("lengths", "one", "a-key")

    async def twice(change):
        return set(await at_once(change(), change()))

    assert asyncio.run(twice(lambda: admin.aadd_rule(RULE))) == {str, Conflict}
    assert asyncio.run(twice(lambda: admin.aunset_rule("local", "say"))) == {Rule, NotFound}
    assert asyncio.run(twice(lambda: admin.aunset_secret("name"))) == {type(None), NotFound}
    assert asyncio.run(twice(lambda: admin.aunset_setting("lengths", "one"))) == {type(None), NotFound}


def test_secrets_that_several_processes_store_at_once_are_all_masked(open_runtime):
    async def store_all(runtimes):
        return await at_once(
            *(runtimes[n % len(runtimes)].admin.aset_secret(f"s{n}", f"value-number-{n:03}") for n in range(80))
        )

    assert set(asyncio.run(store_all([open_runtime() for _ in range(3)]))) == {type(None)}
    (new := open_runtime()).admin.tools()
    assert {new.store.secrets.scrub(f"value-number-{n:03}") for n in range(80)} == {"[secret]"}
