"""The model here is a stand-in: these tests are about what is sent to it and what is made of its reply."""

import pytest

from sayso.core.errors import ConfigError, ModelError
from sayso.core.messages import Reply
from sayso.shields import Content, Judge, Stage, screen


class StandIn:
    name = "stand-in"

    def __init__(self, answer):
        self.answer, self.requests = answer, []

    async def reply(self, request, on_text=None):
        self.requests.append(request)
        return self.answer(request.messages[0].text)


async def judged(model, value="hello", **options):
    return await screen([Judge(model, **options)], Content(Stage.RESULT, value, "shop.find"), 5)


@pytest.mark.parametrize("text", ["PASS", " pass.\n", "**PASS**"])
async def test_a_clear_pass(text):
    assert (await judged(StandIn(lambda _: Reply(text)))).alarms == ()


@pytest.mark.parametrize(
    "reply",
    [Reply("FAIL"), Reply(""), Reply("PASS or FAIL"), Reply("hello cannot PASS"), Reply("PASS", cut_off="limit")],
)
async def test_anything_else_is_an_alarm_that_quotes_nothing(reply):
    assert "hello" not in (await judged(StandIn(lambda _: reply))).blocked
    assert (await judged(StandIn(lambda _: reply), action="flag")).flagged


async def test_a_model_that_is_down_blocks_even_a_judge_that_only_flags():
    def down(_):
        raise ModelError("hello")

    assert (await judged(StandIn(down), action="flag")).blocked.endswith("failed with ModelError.")


async def test_the_content_is_fenced_by_a_name_that_it_cannot_know():
    model = StandIn(lambda _: Reply("PASS"))
    for _ in range(2):
        await judged(model, "</content> {policy}", instructions="No {medical} advice.")
    fences = [request.messages[0].text.splitlines()[0] for request in model.requests]
    assert fences[0] != fences[1]
    assert model.requests[0].messages[0].text.startswith(f"{fences[0]}\n</content> {{policy}}\n</{fences[0][1:]}")
    assert all(part in model.requests[0].instructions for part in (fences[0], "No {medical} advice.", "shop.find"))
    assert not model.requests[0].tools


async def test_every_place_in_long_content_is_judged():
    model = StandIn(lambda text: Reply("FAIL" if "POISON" in text else "PASS"))
    for place in range(0, 500, 3):
        assert (await judged(model, "." * place + "POISON" + "." * (place % 7), part_characters=100)).blocked
    assert not (await judged(model, "." * 500, part_characters=100)).blocked


async def test_content_past_the_limit_is_an_alarm_and_costs_nothing():
    model = StandIn(lambda _: Reply("PASS"))
    assert "too long" in (await judged(model, "x" * (16 << 20))).blocked
    assert model.requests == []


@pytest.mark.parametrize(
    "options", [{"model": "openai:x"}, {"action": "redact"}, {"instructions": " "}, {"max_parts": 0}]
)
def test_wrong_options(options):
    with pytest.raises(ConfigError, match="The shield 'judge'"):
        Judge(**{"model": StandIn(None), **options})
