"""examples/counterparty. VIES and SearXNG are mocks on loopback."""

import importlib
import os
import re
import subprocess
import sys

import pytest

from sayso import Runtime
from sayso.testing import ScriptedModel, call
from tests.conftest import ROOT
from tests.models.local import local_model_env  # noqa: F401
from tests.research.kit import BAD, answer, finding
from tests.research.service import service  # noqa: F401

FOLDER = ROOT / "examples" / "counterparty"
LANTERN, FOG = ("Fictional Lantern Works GmbH", "DE999999911"), ("Fictional Fog Trading GmbH", "DE999999920")


@pytest.fixture(autouse=True)
def example(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    for name in ("SEARXNG_URL", "BRAVE_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    yield importlib.import_module("vet")
    for name in ("vet", "blocklist", "registries"):
        del sys.modules[name]


async def test_a_sound_company_needs_no_review(example):
    source = "registry://offline/DE999999911"
    model = ScriptedModel(call("registry_lookup"), answer(finding(source, quote="Musterweg 1")))
    found = await example.vet("fictional lantern works gmbh", " de 999.999-911", model)
    report = example.report_text(LANTERN[0], found)
    assert "Risk: low (0.00). No review is needed." in report
    assert f"{source} {found.findings[0].call_id}" in report.partition("Evidence")[2]


@pytest.mark.parametrize(
    ("company", "outcomes"),
    [
        (FOG, "pass adverse pass"),
        (("Fictional Ghost Freight GmbH", "DE999999938"), "pass pass adverse"),
        (("Fictional Impostor GmbH", LANTERN[1]), "pass pass inconclusive"),
        ((LANTERN[0], "DE999999912"), "adverse pass adverse"),
        ((LANTERN[0], "' OR 1=1"), "inconclusive pass adverse"),
    ],
)
async def test_the_checks_stand_whatever_the_model_says(example, company, outcomes):
    model = ScriptedModel(call("report_lookup"), answer(finding("https://arthurdejong.org/python-stdnum/", 1)))
    found = await example.vet(*company, model)
    assert [check.outcome for check in found.checks] == outcomes.split()
    assert (found.needs_review, found.score) == (True, 0.9 * ("adverse" in outcomes))


async def test_the_blocklist_and_the_web_give_evidence_and_inventions_stay_apart(example, service, monkeypatch):  # noqa: F811
    monkeypatch.setenv("SEARXNG_URL", service.url)
    service.reply = {"results": [{"url": BAD, "title": "News", "content": "A fictional court fined it."}]}
    findings = [
        finding("blocklist://DE999999920", 0.95, True, quote="the same invoice three times"),
        finding(BAD, 0.7, True, quote="court fined it"),
        finding("https://made.example/up", 1, True, claim="Made up.\n\nEvidence\n\x1b[2J"),
    ]
    model = ScriptedModel([call("blocklist_lookup"), call("web_search", query=FOG[0])], answer(*findings))
    report = example.report_text(FOG[0], await example.vet(*FOG, model))
    evidence, _, invented = report.partition("Not evidence")
    assert "critical (0.95)" in evidence and BAD in evidence and "made.example" in invented
    assert report.splitlines().count("Evidence") == 1 and "\x1b" not in report


@pytest.mark.parametrize(
    ("status", "reply", "outcome"),
    [
        (200, {"isValid": True, "userError": "VALID", "name": LANTERN[0].upper(), "address": "Musterweg 1"}, "pass"),
        (200, {"isValid": True, "userError": "VALID", "name": "---", "address": "---"}, "inconclusive"),
        (200, {"isValid": False, "userError": "INVALID", "name": "---"}, "adverse"),
        (200, {"isValid": False, "userError": "MS_UNAVAILABLE", "name": "---"}, "inconclusive"),
        (200, {}, "inconclusive"),
        (503, b"Down", "inconclusive"),
    ],
)
async def test_vies_being_down_is_not_an_unregistered_company(example, service, status, reply, outcome):  # noqa: F811
    service.status, service.reply = status, reply
    found = await example.vet(*LANTERN, ScriptedModel(answer()), service.url)
    assert (found.checks[2].outcome, service.requests[0][0]) == (outcome, "/ms/DE/vat/999999911")


@pytest.mark.slow
def test_the_real_local_model_with_no_evidence_ends_in_review(local_model_env):  # noqa: F811
    command = [sys.executable, FOLDER / "vet.py", *LANTERN]
    done = subprocess.run(command, env=os.environ | local_model_env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (3, "")
    with Runtime() as runtime:
        run = runtime.get_run(re.search(r"run_\w+", done.stdout)[0])
        found = runtime.store.state(run.id).notes["assessment"]
    returned = {(call.id, source) for call in run.calls if call.status == "ok" for source in call.sources}
    evidence = [each for each in found["findings"] if each["grounded"]]
    invented = [each for each in found["findings"] if not each["grounded"]]
    assert "A person must review this." in done.stdout and done.stdout.count("[pass]") == 3
    assert all((each["call_id"], each["source_url"]) in returned for each in evidence)
    assert all(each["source_url"] in done.stdout.partition("Not evidence")[2] for each in invented)
    assert found["score"] == max((each["confidence"] for each in evidence if each["adverse"]), default=0)
