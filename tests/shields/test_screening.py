import asyncio
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest
from pydantic import ConfigDict, validate_call

from sayso.core.errors import ConfigError
from sayso.shields import SHIELDS, Action, Alarm, Content, Patterns, PersonalData, Stage, screen, watches

TEXT = Content(Stage.INPUT, "private words")


def shield(check, name="mine", **more):
    return SimpleNamespace(name=name, check=check, **more)


def raising(error):
    async def check(content):
        raise error

    return check


async def test_each_shield_sees_the_redactions_before_it_and_a_block_ends_the_row():
    seen = []
    shields = [
        shield(lambda content: Alarm("Redact", "too private", content.value.replace("private", "*")), "first"),
        shield(lambda content: seen.append(content.text)),
        shield(lambda content: Alarm("flag", "odd"), "second"),
    ]
    screening = await screen(shields, TEXT, 5)
    assert (screening.value, screening.changed, screening.flagged, screening.blocked) == ("* words", True, True, None)
    assert screening.alarms == (("first", Alarm(Action.REDACT, "too private")), ("second", Alarm(Action.FLAG, "odd")))
    blocked = await screen([shield(lambda content: Alarm("block", "no."), "gate"), *shields], TEXT, 5)
    assert blocked.blocked == "Blocked by the shield 'gate': no."
    assert seen == ["* words"]


@pytest.mark.parametrize(
    ("check", "reason"),
    [
        (lambda content: int(content.text), "failed with ValueError"),
        (lambda content: sys.exit(content.text), "failed with SystemExit"),
        (raising(TimeoutError("private")), "failed with TimeoutError"),
        (raising(asyncio.CancelledError()), "failed with CancelledError"),
        (None, "failed with TypeError"),
        (lambda content: False, "returned bool"),
        (lambda content: content.text, "returned str"),
        (lambda content: Alarm(content.text, "why"), "failed with ConfigError"),
        (lambda content: Alarm("redact", "why"), "without a replacement"),
        (lambda content: Alarm("redact", "why", ["a list"]), "without a replacement"),
        (lambda content: Alarm("redact", "why", object()), "failed with"),
    ],
)
async def test_a_broken_shield_blocks_without_quoting_the_content(check, reason):
    blocked = (await screen([shield(check)], TEXT, 5)).blocked
    assert reason in blocked
    assert "private" not in blocked


async def test_a_slow_shield_blocks_however_it_is_slow():
    release = threading.Event()

    async def waits(content):
        await asyncio.Event().wait()

    async def never_yields(content):
        time.sleep(0.05)

    async def swallows(content):
        try:
            await waits(content)
        except asyncio.CancelledError:
            return

    for check in (waits, never_yields, swallows, lambda content: release.wait(30) and None):
        assert "timed out" in (await screen([shield(check)], TEXT, 0.02)).blocked
    release.set()


async def test_cancelling_the_run_is_not_taken_for_a_verdict():
    started = asyncio.Event()

    async def waits(content):
        started.set()
        await asyncio.Event().wait()

    task = asyncio.create_task(screen([shield(waits)], TEXT, 30))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@pytest.mark.parametrize(
    ("options", "stage", "tool", "blocked"),
    [
        ({}, "answer", None, True),
        ({"stages": "result"}, "result", "shop.find", True),
        ({"stages": ["Result"]}, "input", None, False),
        ({"waive": "shop.*"}, "result", "shop.find", False),
        ({"waive": "shop.*"}, "result", "workshop.find", True),
        ({"waive": ["shop.find"]}, "arguments", "shop.find_all", True),
        ({"waive": ["*"]}, "input", None, True),
    ],
)
async def test_stages_and_waivers(options, stage, tool, blocked):
    for each in (shield(lambda content: Alarm("block", "no"), **options), Patterns("x", **options)):
        assert bool((await screen([each], Content(Stage(stage), "x", tool), 5)).blocked) is blocked


def test_watches():
    assert watches([shield(None)], Stage.ANSWER)
    assert not watches([SHIELDS["injection"]()], "answer")
    assert not watches([], "input")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action": "warn"}, "none of flag, redact, block"),
        ({"stages": ["results"]}, "Did you mean 'result'"),
        ({"stages": []}, "has no stages"),
        ({"waive": ["send_mail"]}, "'local.send_mail'"),
        ({"kinds": ["cards"]}, "Did you mean 'card'"),
        ({"kinds": []}, "has no kinds"),
    ],
)
def test_a_wrong_option_is_refused_at_once(options, message):
    with pytest.raises(ConfigError, match=message):
        PersonalData(**options)


def test_pydantic_can_check_the_keywords_of_every_kind():
    assert list(SHIELDS) == ["secrets", "personal-data", "patterns", "injection", "judge"]
    for kind in SHIELDS.values():
        checked = validate_call(kind.__init__, config=ConfigDict(arbitrary_types_allowed=True))
        with pytest.raises(ValueError, match="waive"):
            checked(None, waive=5)


def test_the_pattern_engine_is_imported_only_when_it_is_used():
    code = "import sys, sayso.shields; sayso.shields.SecretPatterns(); sys.exit('re2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
