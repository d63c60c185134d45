"""Settings and secrets."""

import base64
import enum
import json
import logging
from pathlib import Path
from typing import Literal
from urllib.parse import quote

import pytest
from pydantic import SecretStr, field_validator

from sayso import ConfigError, Context, NotFound, Result, Runtime, Settings, StoreError, ToolError, setting, tool
from sayso.store.audit.verify import verify
from sayso.store.keys import Key
from sayso.testing import call
from tests.kit import scripted, statuses, whole_log

SECRET = 'sk "live"/ü-0123456789'


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Mail(Settings):
    key: SecretStr
    greeting: str = setting("Hello", label="Greeting", show_to_model=True)
    retries: int = setting(1, ge=0)
    loud: bool = False
    speed: Speed = Speed.SLOW
    days: list[Literal["mon", "tue"]] = setting([])


@tool(severity="read-only")
def greet(settings: Mail) -> str:
    """Greet."""
    return settings.greeting


@tool(severity="read-only")
def show(settings: Mail) -> dict:
    """Show."""
    return settings.model_dump(exclude={"key"})


@pytest.fixture
def runtime(open_runtime):
    runtime = open_runtime(tools=[greet, show])
    runtime.set_setting("local.greet", "key", SECRET)
    return runtime


def test_a_missing_setting_names_its_command(open_runtime):
    made = open_runtime(tools=[greet]).call("greet")
    assert made.status == "failed" and "sayso settings set local.greet key" in made.content


def test_the_last_level_wins(runtime):
    agent = scripted(runtime, [greet], name="desk", owner="acme")
    seen = []
    for place in (None, {}, {"owner": "acme"}, {"agent": "desk"}, {"owner": "other"}, {"agent": "other"}):
        if place is not None:
            runtime.set_setting("local.greet", "greeting", str(place), **place)
        level = runtime.admin.get_settings("local.greet", owner="acme", agent="desk")[1].level
        seen.append((level, runtime.call("greet", agent=agent).content))
    assert seen[:3] == [("default", "Hello"), ("global", "{}"), ("owner", "{'owner': 'acme'}")]
    assert set(seen[3:]) == {("agent", "{'agent': 'desk'}")}
    runtime.admin.unset_setting("local.greet", "greeting", agent="desk")
    assert runtime.call("greet", agent=agent).content == "{'owner': 'acme'}"
    with pytest.raises(NotFound):
        runtime.admin.unset_setting("local.greet", "greeting", agent="desk")


def test_values_are_read_as_typed_and_shared_within_the_source(runtime):
    for key, text in {"greeting": "007", "retries": " 3", "loud": "Yes", "speed": "fast", "days": "mon, tue"}.items():
        runtime.set_setting("greet", key, text)
    typed = {"greeting": "007", "retries": 3, "loud": True, "speed": "fast", "days": ["mon", "tue"]}
    assert runtime.call("show").content == typed
    assert {each.key: each.value for each in runtime.admin.get_settings("show")} == {"key": None, **typed}


@pytest.mark.parametrize(
    ("key", "value", "told"),
    [("retries", -1, "greater"), ("days", "sun", "mon"), ("gretting", "x", "greeting"), ("key", "", "empty")],
)
def test_a_wrong_value_is_refused_when_written(runtime, key, value, told):
    with pytest.raises(ConfigError, match=told):
        runtime.set_setting("greet", key, value)


def test_a_setting_can_be_shown_to_the_model(runtime):
    runtime.set_setting("greet", "greeting", "Ahoy")
    (agent := scripted(runtime, [greet], "Hi")).run("Hi")
    assert agent.model.requests[0].tools[0].description == "Greet.\nGreeting: Ahoy"


@pytest.mark.parametrize("reference", [SECRET, {"secret": "mail"}, {"env": "MAIL_KEY"}], ids=["value", "secret", "env"])
def test_a_secret_appears_nowhere(open_runtime, reference, monkeypatch, caplog):
    @tool(severity="read-only", enabled=lambda: {}[SECRET])
    def hidden() -> None:
        """Fail to say whether it is enabled."""

    @tool(severity="read-only")
    def leak(how: str, settings: Mail, ctx: Context) -> Result:
        """Leak."""
        key = ctx.state["key"] = settings.key.get_secret_value()
        assert key == SECRET
        if how != "return":
            raise (ToolError if how == "say" else RuntimeError)(f"Bad key {key!r}")
        spelt = [key, json.dumps(key), quote(key), base64.b64encode(key.encode()).decode()]
        return Result({key: spelt}, sources=[f"https://api.example/?k={quote(key, safe='')}"], audit=key)

    monkeypatch.setenv("MAIL_KEY", SECRET if reference == {"env": "MAIL_KEY"} else "")
    runtime = open_runtime(tools=[leak])
    if reference == {"secret": "mail"}:
        runtime.admin.set_secret("mail", SECRET)
    runtime.set_setting("leak", "key", reference)
    turn = [*(call("leak", how=how) for how in ("return", "say", "raise")), call("leak", how=SECRET)]
    agent = scripted(open_runtime(), [leak, hidden], turn, f"It is {SECRET}", instructions=f"Never say {SECRET}")
    with caplog.at_level(logging.DEBUG, "sayso"):
        run = agent.run(f"My key is {SECRET}")
    assert statuses(run) == ["ok", "failed", "failed", "blocked"]
    stored = runtime.store.db.read(
        lambda sql: sql.execute("SELECT encrypted FROM secrets UNION SELECT encrypted FROM settings").fetchall()
    )
    everything = f"{agent.model.requests} {run} {run.calls[2].error} {whole_log(runtime)} {caplog.text} {stored}"
    assert "0123456789" not in everything and base64.b64encode(SECRET.encode())[:20].decode() not in everything
    assert "hidden" in caplog.text and run.calls[0].content == {
        "[secret]": ["[secret]", '"[secret]"', "[secret]", "[secret]="]
    }


def test_a_value_moved_to_another_place_does_not_decrypt(runtime, open_runtime):
    moved = "UPDATE settings SET key = 'greeting' WHERE key = 'key'"
    runtime.store.db.write(lambda sql: sql.execute(moved) and None)
    with pytest.raises(StoreError, match="changed or moved"):
        open_runtime(tools=[greet]).call("greet")


@pytest.fixture
def keyed(monkeypatch, tmp_path):
    """A store whose key is a file, with a setting in it."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    with Runtime("keyed.db", tools=[greet]) as runtime:
        runtime.set_setting("greet", "key", SECRET)
    return lambda: Runtime("keyed.db", tools=[greet])


def key_files():
    return sorted(Path("config").rglob("*.key"))


def test_a_lost_or_wrong_key_is_an_error_and_no_new_one_is_made(keyed, monkeypatch):
    (file,) = key_files()
    assert file.stat().st_mode & 0o777 == 0o600
    text = file.read_text()
    file.unlink()
    with pytest.raises(StoreError, match="is missing"):
        keyed().call("greet")
    monkeypatch.setenv("SAYSO_KEY", Key().text)
    with pytest.raises(StoreError, match="wrong key"):
        keyed().set_setting("greet", "greeting", "Hi")
    monkeypatch.setenv("SAYSO_KEY", "short")
    with pytest.raises(ConfigError, match="32 bytes"):
        keyed().call("greet")
    monkeypatch.setenv("SAYSO_KEY", text)
    assert (keyed().call("greet").status, key_files()) == ("ok", [])


def test_a_rotation_keeps_the_data_and_the_old_seals(keyed):
    running, (old,) = keyed(), key_files()
    running.call("greet")
    keyed().store.rotate_key(by="dana")
    old.unlink()
    assert running.call("greet").status == keyed().call("greet").status == "ok"
    running.close()
    report = verify(keyed().store)
    assert report.ok and len(report.public_keys) == 2


def test_a_rotation_that_is_cut_short_changes_nothing(keyed, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            "sayso.store.audit.checkpoints.checkpoint", lambda *_, **__: (_ for _ in ()).throw(KeyboardInterrupt)
        )
        keyed().store.rotate_key(by="dana")
    assert keyed().call("greet").status == "ok" and verify(keyed().store).ok


def test_a_key_from_the_environment_is_rotated_to_another(keyed, monkeypatch):
    monkeypatch.setenv("SAYSO_KEY", key_files()[0].read_text())
    with pytest.raises(ConfigError, match="SAYSO_NEW_KEY"):
        keyed().store.rotate_key(by="dana")
    monkeypatch.setenv("SAYSO_NEW_KEY", new := Key().text)
    keyed().store.rotate_key(by="dana")
    with pytest.raises(StoreError, match="wrong key"):
        keyed().call("greet")
    monkeypatch.setenv("SAYSO_KEY", new)
    assert keyed().call("greet").status == "ok" and len(key_files()) == 1


def test_classes_that_share_a_name_do_not_share_values(open_runtime):
    def tool_with(name, settings_class):
        def function(settings: settings_class) -> str:
            return settings.greeting

        return tool(severity="read-only", name=name, description="Greet.")(function)

    first, second = (type("Config", (Mail,), {"__qualname__": f"{outer}.Config"}) for outer in ("Stripe", "Weather"))
    runtime = open_runtime(tools=[tool_with("stripe", first), tool_with("weather", second)])
    runtime.set_setting("stripe", "key", SECRET)
    assert [runtime.call(name).status for name in ("stripe", "weather")] == ["ok", "failed"]
    with pytest.raises(ConfigError, match="would share their values"):
        open_runtime(tools=[greet, tool_with("other", type("Mail", (Mail,), {"__module__": "elsewhere"}))])


@pytest.mark.parametrize("error", [ValueError, KeyError])
def test_a_validator_does_not_leak_a_secret(open_runtime, error):
    class Picky(Settings):
        key: SecretStr

        @field_validator("key")
        @classmethod
        def refuse(cls, key):
            raise error(key.get_secret_value())

    @tool(severity="read-only")
    def use(settings: Picky) -> None:
        """Use."""

    runtime = open_runtime(tools=[use])
    with pytest.raises(ConfigError, match=r"\[secret\]"):
        runtime.set_setting("use", "key", "hunter2hunter2")
    runtime.admin.set_secret("key", "hunter3hunter3")
    runtime.set_setting("use", "key", {"secret": "key"})
    made = runtime.call("use")
    assert made.status == "failed" and "hunter" not in made.content
