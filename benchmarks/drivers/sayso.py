"""Sayso with its defaults: policy on, the worklog on disk, and every tool a write (the costly case)."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from workload import MAX_TURNS, MODEL, Config, Driver

from sayso import Agent, Runtime, tool


@asynccontextmanager
async def open_driver(config: Config) -> AsyncIterator[Driver]:
    async with Runtime(store=config.store / "sayso.db") as runtime:
        agent = Agent(
            f"openai-chat:{MODEL}",
            base_url=config.base_url,
            tools=[tool(severity="mutating-recoverable")(function) for function in config.tools],
            role="editor",
            max_steps=MAX_TURNS,
            runtime=runtime,
        )

        async def run(prompt: str) -> str:
            return str((await agent.arun(prompt)).output)

        async def stream(prompt: str) -> AsyncIterator[str]:
            async for event in agent.astream(prompt):
                if event.type == "text":
                    yield event.text

        yield Driver(run, stream)
