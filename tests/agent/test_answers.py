"""Finding a typed answer in a reply, and telling a reply that is no answer."""

import pytest

from sayso.agent.answers import output_type
from sayso.agent.reply_faults import fault_in
from sayso.core.messages import Reply, ToolCall, ToolSpec

TOOLS = [ToolSpec("refund", "", {})]
CALL = '{"name": "refund", "arguments": {"order": "A1"}}'


@pytest.mark.parametrize(
    "text",
    [
        '{"a": "b"}',
        '```json{"a": "b"}```',
        '```\n{"a": "b"}\n```',
        '<think>\nMaybe\n```json\n{"a": "no"}\n```\n</think>\n\n{"a": "b"}',
        'Maybe {"a": "no"}.\n</think>\n{"a": "b"}',
        'It must be b.</think>{"a": "b"}',
        'It must be b.</thinking>{"a": "b"}',
        '<thinking>Hm.</thinking>\n{"a": "b"}',
        'Here it is:\n\n```json\n{"a": "b"}\n```\nAnything else?',
        'Here it is: ```json\n{"a": "b"}\n```',
        '<think>Hm.</think>I ran\r\n```sql\r\nSELECT 1\r\n```\r\nand got\r\n```JSON\r\n{"a": "b"}\r\n```',
    ],
)
def test_a_typed_answer_is_found(text):
    assert output_type(dict[str, str]).parse(text) == {"a": "b"}


@pytest.mark.parametrize("wrapped", ["{}", "See:\n```json\n{}\n```"])
def test_tags_and_fences_inside_the_answer_stay(wrapped):
    text = wrapped.replace("{}", '{"a": "<think>x</think> ```json 1```"}')
    assert output_type(dict[str, str]).parse(text) == {"a": "<think>x</think> ```json 1```"}


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ('For example\n```json\n{"a": "b"}\n```\nor\n```json\n{"a": "c"}\n```', "several blocks"),
        ('<think>\n```json\n{"a": "b"}\n```', "Invalid JSON"),
        ('It is not {"a": "b"}.', "Invalid JSON"),
    ],
)
def test_a_guess_is_not_taken_for_the_answer(text, why):
    with pytest.raises(ValueError, match=why):
        output_type(dict[str, str]).parse(text)


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>\n{CALL}\n</tool_call>",
        f"I will do that now.\n<tool_call>{CALL}",
        "<tool_call>nothing that I know",
        "Sure. <function=refund><parameter=order>A1</parameter></function>",
        'Sure.\n<function_calls>\n<invoke name="refund">',
        'One moment. [TOOL_CALLS]refund{"order": "A1"}',
        f"<|python_tag|>{CALL}",
        "<\uff5ctool\u2581calls\u2581begin\uff5c>refund",
        "commentary to=functions.refund json{}",
        '```tool_code\nrefund(order="A1")\n```',
        CALL,
        f"{CALL}\n</tool_call>",
        '[refund(order="A1")]',
        'Sure. [TOOL_CALLS] refund {"order": "A1"}',
        f"```json\n[{CALL}]\n```",
    ],
)
def test_a_call_left_in_the_text_is_no_answer(text):
    assert "written as text" in fault_in(Reply(text), TOOLS, typed=False)
    assert fault_in(Reply(text), (), typed=False) is None
    assert fault_in(Reply(text, (ToolCall("c1", "refund", "{}"),)), TOOLS, typed=False) is None


@pytest.mark.parametrize(
    "text",
    [
        "I called refund, and it worked.",
        "It prints <function refund at 0x7f3a>, because the brackets are missing.",
        "Qwen wraps its calls in a <tool_call> tag.",
        f"Write `<tool_call>` and then refund, like this:\n```\n<tool_call>{CALL}</tool_call>\n```",
        "<tool_call> is the tag that Qwen uses.",
        "[TOOL_CALLS] is Mistral's token.",
        "Wrap it in <tool_call></tool_call> tags, and the refund is parsed.",
        "The log shows <tool_call>, so the refund never ran.",
        '{"name": "refund", "description": "Refund an order.", "parameters": {"type": "object"}}',
        "[sum(prices)]",
        '{"name": "Ada", "arguments": []}',
        '{"name": ["refund"], "arguments": 1}',
    ],
)
def test_an_answer_about_calls_is_an_answer(text):
    assert fault_in(Reply(text), TOOLS, typed=False) is None


def test_a_typed_answer_may_look_like_a_call():
    assert fault_in(Reply(CALL), TOOLS, typed=True) is None
