"""Vets a company: python vet.py "Fictional Lantern Works GmbH" DE999999911"""

import argparse
import asyncio
import os
import re
import sys
from pathlib import Path

from blocklist import Blocklist
from registries import VIES, OfflineRegistry, ViesRegistry
from stdnum.eu import vat as eu_vat

from sayso import Agent, Runtime, SaysoError, ToolError
from sayso.research import (
    Assessment,
    BraveClient,
    Check,
    Researcher,
    SearxngClient,
    registry_lookup,
    web_search,
)

PROMPT = "Use the report_lookup tool, then your other tools, to vet this company as a supplier."


def checksum(vat: str) -> Check:
    source = "https://arthurdejong.org/python-stdnum/"
    if vat[:2].lower() not in {*eu_vat.MEMBER_STATES, "el"}:
        return Check("VAT checksum", source, "inconclusive", "The number does not start with an EU country's code.")
    if eu_vat.is_valid(vat):
        return Check("VAT checksum", source, "pass", "The number's form and checksum are right.")
    return Check("VAT checksum", source, "adverse", "The number's form or checksum is wrong.")


async def registration(registry: OfflineRegistry | ViesRegistry, subject: dict[str, str]) -> Check:
    try:
        entry = await registry.lookup(subject)
    except ToolError as error:
        return Check("Registration", "registry://unavailable", "inconclusive", str(error))
    if entry.details is None:
        return Check("Registration", entry.source, "adverse", "The number is not registered.")
    if (name := entry.details.get("name")) is None:
        return Check("Registration", entry.source, "inconclusive", "Registered, but the holder's name is not given.")
    same = re.findall(r"\w+", name.casefold()) == re.findall(r"\w+", subject["name"].casefold())
    return Check("Registration", entry.source, "pass" if same else "inconclusive", f"Registered to {name}.")


def search_tools() -> list[object]:
    if url := os.environ.get("SEARXNG_URL"):
        return [web_search(SearxngClient(url))]
    return [web_search(BraveClient())] if os.environ.get("BRAVE_API_KEY") else []


async def vet(name: str, vat: str, model: object, vies: str | None = None) -> Assessment:
    subject = {"name": name.strip(), "vat": re.sub(r"[\s.-]", "", vat).upper()}
    registry, blocklist = ViesRegistry(vies) if vies else OfflineRegistry(), Blocklist(Path("blocklist.db"))
    report = [checksum(subject["vat"]), blocklist.check(subject["vat"]), await registration(registry, subject)]
    async with Runtime() as runtime:
        tools = [blocklist, registry_lookup(registry), *search_tools()]
        agent = Agent(model, name="counterparty", tools=tools, runtime=runtime, max_steps=8)
        return await Researcher(agent).aassess(PROMPT, subject=subject, report=report)


def report_text(name: str, found: Assessment) -> str:
    """Returns the report as text. Line breaks in the model's text are removed, so that it cannot fake a heading."""
    verdict = "A person must review this." if found.needs_review else "No review is needed."
    lines = [name, f"Risk: {found.level} ({found.score:.2f}). {verdict}", *(f"  - {why}" for why in found.reasons)]
    lines += ["", "Checks"]
    for check in found.checks:
        lines += [f"  [{check.outcome}] {check.name}: {check.detail}", f"      {check.source}"]
    for heading, grounded in ("Evidence", True), ("Not evidence: no tool returned this", False):
        listed = [(number, each) for number, each in enumerate(found.findings, 1) if each.grounded is grounded]
        lines += ["", heading] if listed else []
        for number, finding in listed:
            label = "Adverse: " if finding.adverse else ""
            lines.append(f"  {number}. {label}{finding.claim} ({finding.confidence:.2f})")
            lines += [f'      "{finding.quote}"'] if finding.quote else []
            lines.append(f"      {finding.source_url} {finding.call_id or ''}".rstrip())
    lines += ["", f"The model's summary, unchecked: {found.summary or 'none'}"]
    lines.append(f"Worklog: sayso log show {found.run_id}{' (cached)' if found.cached else ''}")
    return "\n".join("".join(each if each.isprintable() else " " for each in line) for line in lines)


def main() -> int:
    parser = argparse.ArgumentParser(description="Vets a company. Exits with 3 if a person must review it.")
    parser.add_argument("name")
    parser.add_argument("vat", help="its EU VAT number, with the country's code")
    parser.add_argument("--model", default="local:granite-350m")
    parser.add_argument("--vies", nargs="?", const=VIES, metavar="URL", help="ask VIES, and not the offline file")
    options = parser.parse_args()
    try:
        found = asyncio.run(vet(options.name, options.vat, options.model, options.vies))
    except SaysoError as error:
        print(error, file=sys.stderr)
        return 2
    print(report_text(options.name, found))
    return 3 if found.needs_review else 0


if __name__ == "__main__":
    sys.exit(main())
