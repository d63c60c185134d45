"""Times what users call, small and large: the Python interfaces, each provider, local sources and the command line.

    python benchmarks/interfaces.py

Policy and the worklog are on throughout. Servers are other processes on loopback, and their CPU is not counted.
"""

import asyncio
import gc
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil
from workload import MODEL, Script, make_tool, tool_result

from sayso import Agent, Runtime, tool
from sayso.sources import BuiltinSource
from sayso.store.keys import Key
from sayso.testing import ScriptedModel, call

HERE = Path(__file__).parent
WRITE = tool(severity="mutating-recoverable")
ARGUMENTS = {"count": 1, "scale": 1.5, "label": "a", "tags": ["a"], "size": 0}
ANSWERS = {
    "openai-chat": {"choices": [{"message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}]},
    "openai": {
        "status": "completed",
        "output": [{"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}],
    },
    "anthropic": {"type": "message", "content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn"},
    "gemini": {"candidates": [{"content": {"role": "model", "parts": [{"text": "Hi"}]}, "finishReason": "STOP"}]},
}


def serve_answers():
    """Answers each provider's request with one word."""
    import socket

    from aiohttp import web

    async def answer(request):
        await request.read()
        return web.json_response(ANSWERS[request.match_info["provider"]])

    app, listener = web.Application(), socket.create_server(("127.0.0.1", 0))
    app.router.add_post("/{provider}/{rest:.*}", answer)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, print=None)


@contextmanager
def served(*command):
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.terminate()


def cpu_ms(work, units=1, repeats=7, clock=time.process_time):
    """The median, after one round to warm up."""
    samples = []
    for _ in range(repeats + 1):
        began = clock()
        work()
        samples.append((clock() - began) * 1000 / units)
    return statistics.median(samples[1:])


def table(title, headings, rows):
    print(f"\n| {title} | {' | '.join(headings)} |\n|---|{'---|' * len(headings)}")
    for name, *figures in rows:
        print(
            f"| {name} | {' | '.join(f'{each:,.0f}' if each >= 100 else f'{each:.3g}' for each in figures)} |",
            flush=True,
        )


def plain_tool(index):
    def function(count: int, scale: float, label: str, tags: list[str], size: int) -> str:
        return tool_result(index, count, scale, label, tags, size)

    function.__name__, function.__doc__ = (twin := make_tool(index)).__name__, twin.__doc__
    return function


def bench_agent(runtime, url, count=10, make=make_tool):
    tools = [WRITE(make(index)) for index in range(count)]
    return Agent(f"openai-chat:{MODEL}", base_url=url, tools=tools, role="editor", max_steps=5000, runtime=runtime)


def finished(run):
    assert run.output


def twins(runtime, url, loop):
    """Each piece of work through the async and the blocking interface."""
    steps, chunks = Script(steps=10).prompt(), Script(steps=0, chunks=2000).prompt()

    async def repeated(times, work):
        for _ in range(times):
            await work()

    def row(name, units, times, with_await, without):
        first = cpu_ms(lambda: loop.run_until_complete(repeated(times, with_await)), units * times)
        second = cpu_ms(lambda: [without() for _ in range(times)], units * times)
        return name, first, second, second / first

    for name, make in (("async tool", make_tool), ("plain `def` tool", plain_tool)):
        agent = bench_agent(runtime, url, make=make)
        finished(agent.run(steps))
        yield row(f"A step, {name}", 10, 5, partial(agent.arun, steps), partial(agent.run, steps))
        one = {"tool": "tool_000", "arguments": ARGUMENTS, "agent": agent}
        assert runtime.call(**one).status == "ok"
        yield row(f"`Runtime.call`, {name}", 1, 50, partial(runtime.acall, **one), partial(runtime.call, **one))

    async def read():
        assert len([update async for update in agent.astream(chunks)]) == 2001

    yield row("1,000 streamed chunks", 2, 1, read, lambda: list(agent.stream(chunks)))


def by_tools(runtime, url):
    for count in (1, 100, 1000):
        began = time.process_time()
        agent, prompt = bench_agent(runtime, url, count), Script(steps=10, tools=count).prompt()
        declared = (time.process_time() - began) * 1000
        yield f"{count:,}", declared, cpu_ms(lambda a=agent, p=prompt: finished(a.run(p)), 10)


def by_steps(runtime, url):
    agent = bench_agent(runtime, url)
    for steps in (10, 200, 2000):
        prompt = Script(steps=steps).prompt()
        step = cpu_ms(lambda p=prompt: finished(agent.run(p)), steps, 1 if steps > 200 else 5)
        yield f"{steps:,}", step, cpu_ms(lambda: runtime.runs(limit=1), repeats=3)


def by_size(runtime):
    def run_with(value):
        give = tool(severity="read-only", name="give", description="Give.")(lambda: value)
        finished(Agent(ScriptedModel(call("give"), "Done"), tools=[give], runtime=runtime).run("Go"))

    for name, size in (("100 bytes", 100), ("1 MB", 10**6), ("10 MB", 10**7)):
        values = "word " * (size // 5), [{"id": n, "name": "x" * 80} for n in range(size // 100)]
        yield name, *(cpu_ms(partial(run_with, value), repeats=3) for value in values)


def by_provider(runtime, url):
    tools = [WRITE(make_tool(index)) for index in range(10)]
    for provider in ANSWERS:
        agent = Agent(
            f"{provider}:m", base_url=f"{url}/{provider}", api_key="k", tools=tools, role="editor", runtime=runtime
        )
        yield f"`{provider}:`", cpu_ms(lambda a=agent: [finished(a.run("Hi")) for _ in range(30)], 30)


def by_source(folder):
    with Runtime(folder / "sources.db", tools=[BuiltinSource("builtin")]) as runtime:
        helper = Agent(ScriptedModel(*["Done"] * 1000), name="helper", runtime=runtime)
        Agent(name="caller", tools=[helper, "builtin.calculate"], runtime=runtime)
        for name, tool_name, arguments in (
            ("A built-in", "calculate", {"expression": "6 * 7"}),
            ("Another agent, scripted", "helper", {"prompt": "Hi"}),
        ):
            make = partial(runtime.call, tool_name, arguments, agent="caller")
            assert make().status == "ok"
            yield name, cpu_ms(lambda m=make: [m() for _ in range(50)], 50)


def memory(folder, loop):
    with Runtime(folder / "memory.db", tools=[WRITE(make_tool(0))]) as runtime:

        async def calls(count):
            for _ in range(count // 100):
                await asyncio.gather(*(runtime.acall("tool_000", ARGUMENTS, role="editor") for _ in range(100)))

        for total, more in ((10_000, 10_000), (50_000, 40_000), (100_000, 50_000)):
            began = time.process_time()
            loop.run_until_complete(calls(more))
            spent = (time.process_time() - began) * 1000 / more
            gc.collect()
            yield f"{total:,}", psutil.Process().memory_info().rss / 2**20, spent


def commands(folder):
    sayso = str(Path(sys.executable).with_name("sayso"))
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL, cwd=folder)
    run([sayso, "new", "project", "."])
    run([sayso, "new", "tool", "hello"])
    listed = subprocess.check_output([sayso, "tools", "list"], cwd=folder, text=True)
    hello = next(word for word in listed.split() if word.endswith(".hello"))

    def children():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    yield '`python -c "import typer"`', cpu_ms(partial(run, [sys.executable, "-c", "import typer"]), clock=children)
    for words in (["--help"], ["check"], ["call", hello, "--args", '{"name": "Ada"}'], ["log", "list"]):
        name = " ".join(words[: 2 if words[0] == "log" else 1])
        yield f"`sayso {name}`", cpu_ms(partial(run, [sayso, *words]), repeats=5, clock=children)


def main(folder):
    os.environ["SAYSO_KEY"] = Key().text
    loop = asyncio.new_event_loop()
    table("After this many calls", ["Memory, MiB", "CPU ms a call, 100 at once"], memory(folder, loop))
    with (
        served(HERE / "model_server.py") as url,
        served(__file__, "--serve") as other,
        Runtime(folder / "s.db") as runtime,
    ):
        table("CPU ms", ["Async", "Blocking", "Ratio"], twins(runtime, f"{url}/v1", loop))
        table("Tools", ["CPU ms to declare them", "CPU ms a step"], by_tools(runtime, f"{url}/v1"))
        table("Steps in a run", ["CPU ms a step", "CPU ms to read the run back"], by_steps(runtime, f"{url}/v1"))
        table("A run with one result of", ["Text, CPU ms", "JSON rows, CPU ms"], by_size(runtime))
        table("A run of one answer, 10 tools", ["CPU ms"], by_provider(runtime, other))
    table("A call of", ["CPU ms"], by_source(folder))
    (folder / "project").mkdir()
    table("Command", ["CPU ms"], commands(folder / "project"))


if __name__ == "__main__":
    if "--serve" in sys.argv:
        serve_answers()
    else:
        Path(".bench").mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=".bench") as name:
            main(Path(name).resolve())
