"""A question to the user, which pauses the run."""

from sayso.core.errors import Question
from sayso.core.json import Json, JsonObject
from sayso.core.values import Context
from sayso.tools import tool


@tool(severity="read-only")
async def ask_user(question: str, ctx: Context, choices: list[str] | None = None) -> Json:
    """Ask the user a question and wait for the answer. Use it only when you cannot go on without one.

    Args:
        question: The question, complete enough to be answered on its own.
        choices: The possible answers, if there are only a few.
    """
    if ctx.answer is not None:
        return ctx.answer.value
    schema: JsonObject | None = {"type": "string", "enum": list(dict.fromkeys(choices))} if choices else None
    raise Question(question, schema=schema)
