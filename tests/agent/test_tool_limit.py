"""Sayso's own tools never take a request past the most tools that a provider takes."""

import pytest

from sayso import tool
from sayso.core.rendering import PAGING_TOOL
from sayso.models import open_model
from sayso.testing import call
from tests.agent.small_model import page
from tests.kit import scripted

SEARCH = "sayso_search_tools"


def tools(count):
    def make(name):
        @tool(severity="read-only", name=name)
        async def nothing() -> str:
            """Do nothing."""
            return "Done"

        return nothing

    return [page, *(make(f"t{n}") for n in range(count - 1))]


def offered(agent):
    agent.model.max_tools = open_model("openai-chat:m", base_url="https://api.openai.com/v1").max_tools
    assert agent.run("Go").status == "completed"
    names = [[spec.name for spec in request.tools] for request in agent.model.requests]
    assert max(map(len, names)) == 128
    return names


def test_tools_that_give_way_to_paging_can_be_searched_for(runtime):
    turns = call("page", number=1, size=200_000), call(SEARCH, query="t126"), "Done"
    first, paged, found = offered(scripted(runtime, tools(128), *turns))
    assert len(first) == 128 and SEARCH not in first
    assert {PAGING_TOOL, SEARCH, "page"} <= set(paged) and "t126" not in paged
    assert {PAGING_TOOL, SEARCH, "page", "t126"} <= set(found)


@pytest.mark.parametrize("size", [10, 200_000])
def test_a_searching_agent_is_offered_the_tools_that_it_used_last(runtime, size):
    turns = [call(f"t{n}") for n in range(127)], call("page", number=1, size=size), "Done"
    last = offered(scripted(runtime, tools(128), *turns, tool_search=True))[-1]
    assert {SEARCH, "page", "t126"} <= set(last) and "t0" not in last
