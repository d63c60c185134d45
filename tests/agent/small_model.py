"""A model with a small context, and a tool with large results. The benchmark of long conversations uses them too."""

from sayso import Agent, tool
from sayso.core.errors import ContextTooLong
from sayso.core.json import dumps
from sayso.core.messages import Reply, ToolMessage, UserMessage
from sayso.testing import call


@tool(severity="read-only")
async def page(number: int, size: int = 9000) -> str:
    """Read a page."""
    return f"page {number} ".ljust(size - 4, "x") + " end"


def tokens(request):
    """Three bytes a token, which is not what Sayso assumes."""
    texts = [request.instructions, *(spec.description + dumps(spec.schema) for spec in request.tools)]
    for message in request.messages:
        texts += [message.text, *(each.name + each.arguments for each in getattr(message, "calls", ()))]
    return sum(len(text.encode()) // 3 + 4 for text in texts)


def read_pages(request):
    """Answers `read N SIZE` with a call, and all else with a word."""
    last = request.messages[-1]
    if isinstance(last, UserMessage) and last.text.startswith("read "):
        _, number, size = last.text.split()
        return call("page", number=int(number), size=int(size))
    return "ok"


class SmallModel:
    """Refuses what is over its limit, and says as much of the sizes as `says` names. Checks every request's shape."""

    name = "small:test"

    def __init__(self, limit, answer=read_pages, says=("limit", "used")):
        self.limit, self.answer, self.says = limit, answer, says
        self.refused = self.answered = self.cache_misses = 0
        self.last = None

    async def reply(self, request, on_text=None):
        asked = [each.id for message in request.messages for each in getattr(message, "calls", ())]
        assert asked == [message.call_id for message in request.messages if isinstance(message, ToolMessage)]
        assert len(set(asked)) == len(asked) and isinstance(request.messages[0], UserMessage)
        if (used := tokens(request)) > self.limit:
            self.refused += 1
            sizes = {"limit": self.limit, "used": used}
            raise ContextTooLong("Too long.", **{name: sizes[name] for name in self.says})
        if before := self.last:
            same = request.tools == before.tools and request.messages[: len(before.messages)] == before.messages
            self.cache_misses += not same
        self.answered, self.last = self.answered + 1, request
        turn = self.answer(request)
        if isinstance(turn, str):
            return Reply(turn)
        return Reply(calls=tuple(turn) if isinstance(turn, list) else (turn,))

    @property
    def texts(self):
        return [message.text for message in self.last.messages]


def reader(runtime, model, tools=(), **options):
    return Agent(model, name="reader", role="operator", tools=[page, *tools], runtime=runtime, **options)
