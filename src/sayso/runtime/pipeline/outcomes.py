"""The stages after a tool has run: mask secrets, ask the shields, and cap the result's size."""

from dataclasses import dataclass, replace
from functools import cache

from pydantic import TypeAdapter

from sayso.core.bounds import TooLarge, with_generators_read
from sayso.core.calls import CallState
from sayso.core.commands import Ending, Finish
from sayso.core.json import Json, as_text, dumps, plain
from sayso.core.limits import Limits
from sayso.core.shield import Stage
from sayso.core.values import Result
from sayso.runtime.pipeline.run_context import RunContext
from sayso.runtime.toolbox import OWN, ResolvedTool


@dataclass(frozen=True)
class UnusableValue:
    """Replaces a value that cannot be stored, as a generator cannot be read a second time."""

    why: str


def as_result(value: object, limits: Limits, *, is_read: bool = False) -> Result:
    """Return a tool's value as a Result of JSON values. Raises ValueError with a clause on why it cannot be stored.

    `is_read` says that the value's generators have been read already.
    """
    if isinstance(value, UnusableValue):
        raise ValueError(value.why)
    result = value if isinstance(value, Result) else Result(value)
    try:
        if not is_read and type(value) is not str:
            result = with_generators_read(result, limits.result_bytes)
        sources = [result.sources] if isinstance(result.sources, str) else result.sources or ()
        content, audit = plain(result.content), plain(result.audit)
        if content is not result.content or audit is not None or result.sources != ():
            result = replace(result, content=content, audit=audit, sources=tuple(plain(str(each)) for each in sources))
        if not all(type(image.data) is type(image.media_type) is str for image in result.images):
            raise TypeError("an Image takes base64 text and a media type")
        size = len(as_text(content).encode()) + sum(len(image.data) for image in result.images)
    except TooLarge:
        raise
    except Exception as error:
        cause = error if type(error) is TypeError else type(error).__name__
        raise ValueError(f"it is not JSON ({type(result.content).__name__}: {cause})") from None
    if size + sum(map(len, result.sources)) + (0 if audit is None else len(dumps(audit))) > limits.result_bytes:
        raise TooLarge(limits.result_bytes)
    return result


@cache
def _results() -> TypeAdapter[Result]:
    return TypeAdapter(Result)


def stored_result(values: Json) -> Result:
    """Return the Result that `plain` turned into these values."""
    return _results().validate_python(values)


async def outcome_of(
    context: RunContext, call: CallState, tool: ResolvedTool, value: object, *, is_read: bool = False
) -> Finish:
    """Return the outcome of a call that returned a value. A write whose result is withheld still counts as done."""
    failed = isinstance(value, Result) and value.failed

    def withheld(why: str, ending_of_read: Ending) -> Finish:
        if failed or tool.reads:
            return Finish(ending=Ending.FAILED if failed else ending_of_read, content=f"The result is withheld: {why}")
        text = f"The call was carried out, but its result is withheld: {why} Do not repeat it."
        return Finish(ending=Ending.SUCCEEDED, content=text)

    try:
        result = as_result(value, context.limits, is_read=is_read)
    except ValueError as error:
        return withheld(f"{error}.", Ending.RESULT_UNUSABLE)
    scrub = context.journal.secrets.scrub
    content = sources = await context.screen(Stage.RESULT, scrub(result.content), call)
    if result.sources and not content.blocked:
        sources = await context.screen(Stage.RESULT, scrub(list(result.sources)), call)
    if blocked := content.blocked or sources.blocked:
        return withheld(blocked, Ending.RESULT_BLOCKED)._replace(rule="shield", audit=result.audit)
    untrusted = f"the result of {call.tool}" if tool.ruling.untrusted or result.untrusted else None
    untrusted = f"a shield flagged the result of {call.tool}" if content.flagged or sources.flagged else untrusted
    context.taint(untrusted)
    most = context.limits.result_characters
    too_long = context.state.start.model and tool.operation.source != OWN and len(as_text(content.value)) > most
    return Finish(
        ending=Ending.FAILED if failed else Ending.SUCCEEDED,
        content=content.value,
        sources=tuple(sources.value) if result.sources else (),
        images=tuple(result.images),
        audit=result.audit,
        untrusted=untrusted,
        preview=most if too_long else None,
    )
