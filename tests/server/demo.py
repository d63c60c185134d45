"""A busy day at the tests' shop, made by real calls with a scripted model and a clock that is set back.

`python -m tests.server.demo FOLDER` takes a screenshot of every page: light, dark and on a phone.
"""

import asyncio
import math
import os
import random
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from sayso import Rule, load
from sayso.core.json import dumps
from sayso.core.messages import Reply
from sayso.core.threads import block
from sayso.core.values import Usage
from sayso.research import Researcher
from sayso.testing import call
from tests.server.browser import DESK, PHONE, chromium, tab
from tests.server.kit import CRM, add_users, mark_untrusted, script, write_project
from tests.server.live import serving

DOWN = '\n[sources.billing]\nkind = "mcp"\ncommand = "billing-mcp-server"\n'
REGISTER = "https://register.example.com/companies/9921"
FINDINGS = [
    ("It has traded since 2011.", REGISTER, 0.9, False, "was founded in 2011 and has 42 employees"),
    ("Its latest accounts were late.", REGISTER, 0.55, True, "accounts for last year were filed five months late"),
    ("It has won an industry award.", "https://awards.example.com/2024", 0.4, False, None),
]


def minutes_ago(minutes):
    return patch("sayso.core.wall_clock.time", SimpleNamespace(time_ns=lambda: time.time_ns() - int(minutes * 60e9)))


async def busy_hour(project, dice, calls):
    kinds = {
        ("shop.find_order", '{"order": "A18"}', 0.04, "support"): 50,
        ("shop.find_order", '{"order": "Z0"}', 0.04, "support"): 1.5,
        ("shop.add_note", '{"text": "Called about a late delivery"}', 0.11, "desktop"): 16,
        ("shop.add_note", '{"text": ""}', 0.02, "desktop"): 1,
        ("shop.find_supplier", '{"name": "Nordlys Interiør"}', 0.3, "analyst"): 12,
        ("basics.calculate", '{"expression": "180 * 0.25"}', 0, "analyst"): 8,
        ("shop.refund", '{"order": "B2", "cents": 75000}', 0, "support"): 6,
    }
    users = ["ingrid@example.com", "kwame@example.com", "mei@example.com"]
    await asyncio.gather(
        *(
            project.runtime.acall(tool, arguments, agent=agent, user=dice.choice(users), subject=seconds)
            for tool, arguments, seconds, agent in dice.choices(list(kinds), list(kinds.values()), k=calls)
        )
    )


def history(project, hours):
    dice = random.Random(7)
    for hour in range(hours - 1, -1, -1):
        load_now = (0.55 - 0.45 * math.cos((hour + 9) / 24 * 2 * math.pi)) * dice.uniform(0.8, 1.2)
        with minutes_ago(60 * hour):
            block(busy_hour(project, dice, round(60 * load_now)))
            script(project, Reply("It ships on Monday.", usage=Usage(int(52_000 * load_now), int(9_000 * load_now))))
            project.agents["support"].run("Where is my order?", user="mei@example.com")


def conversations(project):
    support, runtime, found = project.agents["support"], project.runtime, {}

    def ask(prompt, **options):
        project.resume(support.start(prompt, **options).id)

    with minutes_ago(95):
        script(project, call("book_courier", order="C41"))
        ask("Collect the return of order C41", user="kwame@example.com")
    with minutes_ago(41):
        script(project, call("ask_user", question="Should the new chair be black or grey?", choices=["Black", "Grey"]))
        ask("Order a replacement for A19", user="dana", conversation="replacement")
    with minutes_ago(26):
        script(project, call("close_account", customer=20417, tags=["duplicate"], farewell="Merged with 20311"))
        ask("Close the duplicate account", user="omar")
    with minutes_ago(4):
        answer = "Order A18 is an office chair, for 180.00 EUR."
        script(
            project, call("find_order", order="A18"), answer, call("refund", order="A18", cents=18000, reason="damaged")
        )
        ask("What was in order A18?", user="dana", conversation="chair")
        ask("It arrived broken. Refund it.", user="dana", conversation="chair")
    script(project, call("find_order", order="Z0"), call("refund", order="A17", cents=9000), "I refunded 40.00 EUR.")
    run = support.run("My desk lamp flickers. Can I have my money back?", user="ingrid@example.com")
    runtime.approve(run.pending[0].id, by="omar", arguments={"order": "A17", "cents": 4000})
    found["run"] = support.resume(run.id).id
    keys = ("claim", "source_url", "confidence", "adverse", "quote")
    summary = "An established supplier of modest size. Late accounts call for a look at its finances."
    answer = dumps({"summary": summary, "findings": [dict(zip(keys, each, strict=True)) for each in FINDINGS]})
    script(project, call("find_supplier", name="Nordlys Interiør"), answer, agent="analyst")
    found["research"] = Researcher(project.agents["analyst"]).assess("Assess the supplier Nordlys Interiør").run_id
    for name in ("support", "analyst"):
        project.agents[name].model = project.agents.declared[name]["model"]
    return found


def set_up(live):
    project, admin = live.project, live.project.runtime.admin
    admin.set_rule(Rule(source="crm", operation="get_*", severity="read-only"), by="dana")
    limits = [{"max": 600, "per": "1h"}]
    admin.set_rule(
        Rule(source="shop", operation="add_note", approve_when="size(args.text) > 500", limits=limits), by="dana"
    )
    admin.set_setting("shop.refund", "api_key", "pay-live-5f1c9a", by="dana")
    admin.set_setting("shop.send_voucher", "greeting", "With our apologies", agent="support", by="dana")
    for name in ("crm_token", "webhook_secret"):
        admin.set_secret(name, f"value of {name}", by="dana")
    admin.switch("support", "basics.calculate", True, by="dana")
    admin.switch("support", "shop.find_supplier", False, by="dana")
    project.agents.save("triage", {"model": "gemini:flash", "description": "Sorts new tickets."}, by="dana")
    create = live.accounts.create_token
    create("Web shop", agent="support", any_user=True, by="dana")
    create("Prometheus", metrics=True, expires_in="90d", by="dana")
    token, _ = create("Omar's editor", agent="desktop", user="omar", by="dana")
    mark_untrusted(live.project.runtime, token, "the result of basics.read_url")
    admin.tools()
    (project.folder / "changed").touch()
    block(project.runtime.catalog.sources["crm"].aclose())


@contextmanager
def demo(folder, hours=24):
    """The server, and the address of each page by a name."""
    with load(write_project(folder / "acme-shop", CRM + DOWN)) as project:
        history(project, hours)
        runs = conversations(project)
        with serving(project) as live:
            add_users(live.accounts)
            set_up(live)
            plain = ["agents", "approvals", "tools", "policy", "worklog", "users", "tokens", "secrets", "account"]
            yield (
                live,
                {"overview": "/", "sign-in": "/sign-in", "missing": "/nowhere"}
                | {name: f"/{name}" for name in plain}
                | {name: f"/runs/{run}" for name, run in runs.items()}
                | {
                    "chat": "/agents/support?conversation=chair",
                    "new-chat": "/agents/analyst",
                    "agent-tools": "/agents/support/tools",
                    "agent-settings": "/agents/support/settings",
                    "stored-agent": "/agents/triage/settings",
                    "tool": "/tools/shop.refund",
                    "source": "/sources/crm",
                    "classify": "/sources/crm/classify",
                    "decided": "/approvals/decided",
                    "source-down": "/sources/billing",
                    "rule": "/policy/rule?label=shop.add_note",
                    "runs": "/worklog?show=runs",
                    "changes": "/worklog?show=changes",
                },
            )


def take_screenshots(target, folder):
    looks = {"": {"viewport": DESK}, "-dark": {"color_scheme": "dark"}, "-phone": {"viewport": PHONE}}
    with demo(folder) as (live, pages), chromium() as browser:
        live.acting(user="dana").post("/api/v1/log/verification")
        for suffix, options in looks.items():
            with tab(browser, live.url, "dana", **options) as page:
                for name, address in pages.items():
                    page.goto(address)
                    page.screenshot(path=target / f"{name}{suffix}.png", full_page=suffix == "-phone")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CONFIG_HOME"] = scratch
        take_screenshots(Path(sys.argv[1]), Path(scratch))
