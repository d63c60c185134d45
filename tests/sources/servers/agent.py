"""An A2A agent built on the SDK. The message says how it behaves; any other is said back."""

import asyncio

from a2a import helpers, types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette

from tests.sources.servers.direct import Ledger


def text(words):
    return [types.Part(text=words)]


class Clerk(AgentExecutor):
    def __init__(self, ledger):
        self.ledger = ledger

    async def execute(self, context, queue):
        said = context.get_user_input()
        self.ledger.add(said)
        if said == "greet":
            return await queue.enqueue_event(helpers.new_text_message("Hello"))
        if not context.current_task:
            await queue.enqueue_event(helpers.new_task_from_user_message(context.message))
        task = TaskUpdater(queue, context.task_id, context.context_id)
        if context.current_task:
            await asyncio.sleep(0.1)  # the task still shows the old question
        await task.start_work()
        match said:
            case "ship" | "unsure":
                await task.add_artifact(text("Packed."), artifact_id="parcel")
                return await task.requires_input(task.new_agent_message(text("Which city?")))
            case "sign in":
                return await task.requires_auth()
            case "fail":
                return await task.failed(task.new_agent_message(text("Out of stock")))
            case "give up":
                return await task.cancel()
            case "wait":
                await asyncio.sleep(60)
            case "report":
                await asyncio.sleep(0.1)
                await task.add_artifact(text("One, "), artifact_id="report", name="Report")
                await task.add_artifact(text("two."), artifact_id="report", append=True)
                photo = helpers.new_raw_part(b"png", media_type="image/png")
                link = helpers.new_url_part("shop://orders/17")
                await task.add_artifact([helpers.new_data_part({"order": 17, "kilos": 1.5}), photo, link])
            case "flood":
                await task.add_artifact(text("x" * (17 << 20)))
            case _:
                await task.add_artifact(text(said))
        return await task.complete()

    async def cancel(self, context, queue):
        self.ledger.add("cancelled")
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


def app(folder, *, streaming=True, binding="JSONRPC", description="Looks after orders."):
    """Its card names a host that does not exist, as cards behind a proxy or in a container do."""
    path = "/rpc" if binding == "JSONRPC" else ""
    interface = types.AgentInterface(
        url=f"http://clerk.invalid{path}", protocol_binding=binding, protocol_version="1.0"
    )
    card = types.AgentCard(
        name="Clerk",
        description=description,
        version="1",
        supported_interfaces=[interface],
        capabilities=types.AgentCapabilities(streaming=streaming),
        skills=[types.AgentSkill(id="ship", name="Shipping", description="Sends parcels.")],
    )
    handler = DefaultRequestHandler(Clerk(Ledger(folder)), InMemoryTaskStore(), card)
    routes = create_jsonrpc_routes(handler, path) if path else create_rest_routes(handler)
    return Starlette(routes=[*create_agent_card_routes(card), *routes])
