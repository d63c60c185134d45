"""The chat's list of conversations, and what its users are told of a failure."""

import re

from sayso.core.errors import ModelError
from sayso.testing import call
from tests.server.kit import ask, ok, script

ADDRESS = "http://models.internal:8000/v1"


class Unreachable:
    name = "unreachable:test"

    async def reply(self, request, on_text=None):
        raise ModelError(f"{self.name} at {ADDRESS} answered 400.")


def titles(page):
    return re.findall(r"<span>(.*?)</span><small><time", page.text)


def test_a_long_conversation_hides_no_other(start_server, location):
    live = start_server(store=location)
    rita, agent = live.acting(user="rita"), live.project.agents["support"]
    script(live.project, *["Yes."] * 54)
    agent.run("Not hers", user="omar", conversation="old")
    agent.run("The old one", user="rita", conversation="old")
    for number in range(52):
        agent.run(f"Message {number}", user="rita", conversation="long")
    assert titles(rita.get("/agents/support")) == ["Message 0", "The old one"]
    short = rita.get("/agents/support?listing=1")
    assert titles(short) == ["Message 0"]
    assert len(titles(rita.get("/agents/support" + re.search(r'class="more" href="(.*?)"', short.text)[1]))) == 2


def test_only_an_admin_reads_why_a_model_failed(start_server):
    live = start_server(
        '[sources.desk]\nkind = "agent"\nagent = "support"\n[agents.front]\nrole = "operator"\ntools = ["desk.*"]'
    )
    rita, dana = live.acting(user="rita"), live.acting(user="dana")
    live.project.agents["support"].model = Unreachable()
    run = ask(rita, "failed", conversation="c")
    places = [f"/api/v1/runs/{run['id']}{more}" for more in ("", "/log", "/events")]
    for place in (*places, "/api/v1/runs", f"/runs/{run['id']}", f"/runs/{run['id']}/turn"):
        told = rita.get(place).text
        assert (ADDRESS in dana.get(place).text, ADDRESS in told, "cannot answer" in told) == (True, False, True), place

    script(live.project, call("support", prompt="Hello"), "Sorry.", agent="front")
    through_another = ask(live.acting(agent="front"), "completed", agent="front")["calls"][0]["content"]
    assert "cannot answer" in through_another and ADDRESS not in through_another


def test_a_user_still_reads_a_failure_that_is_about_their_run(live):
    rita = live.acting(user="rita")
    live.project.agents["support"].max_steps = 1
    script(live.project, call("find_order", order="A1"))
    run = ask(rita, "failed")
    assert "max_steps" in run["error"] and "max_steps" in str(ok(rita.get(f"/api/v1/runs/{run['id']}/log")))
