"""A scripted Chat Completions server on loopback, for tests in which the model is on the far side of a process.

with ModelServer() as model:
    model.say(call("hello", name="Ada"), "Done.")
    subprocess.run(["sayso", "run", ...], env=os.environ | model.env)   # the agent's model is "openai-chat:test"
"""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def call(tool, /, **arguments):
    """A turn in which the model asks for a tool."""
    return {"name": tool, "arguments": json.dumps(arguments)}


class ModelServer(ThreadingHTTPServer):
    """Gives its turns in order, streamed or not, and keeps each request's body in `requests`.

    A turn is text, a `call(...)`, a list of calls, an HTTP status to fail with, or a function from the request's body
    to one of those. Once they are used up, `otherwise` is the turn.
    """

    def __init__(self, *turns, otherwise=400):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.turns, self.otherwise, self.requests = list(turns), otherwise, []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.env = {"OPENAI_BASE_URL": self.url, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}

    def say(self, *turns):
        self.turns += turns

    @property
    def results(self):
        """The tool results in the latest request."""
        return [message["content"] for message in self.requests[-1]["messages"] if message["role"] == "tool"]

    def handle_error(self, request, client_address):
        """Tests kill clients on purpose."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server = self.server
        server.requests.append(request)
        turn = server.turns.pop(0) if server.turns else server.otherwise
        while callable(turn):
            turn = turn(request)
        if isinstance(turn, int):
            self._send(turn, "application/json", json.dumps({"error": {"message": f"The script says {turn}."}}))
            return
        text, asked = (turn, []) if isinstance(turn, str) else ("", [turn] if isinstance(turn, dict) else turn)
        calls = [
            {"index": index, "id": f"call_{len(server.requests)}_{index}", "type": "function", "function": function}
            for index, function in enumerate(asked)
        ]
        end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
        usage = {"prompt_tokens": 10, "completion_tokens": 5}
        if request.get("stream"):
            deltas = [{"content": word} for word in re.findall(r"\S+\s*|\s+", text)]
            deltas += [{"tool_calls": [each]} for each in calls]
            chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
            chunks.append({"choices": [end | {"delta": {}}], "usage": usage})
            events = [*map(json.dumps, chunks), "[DONE]"]
            self._send(200, "text/event-stream", "".join(f"data: {event}\n\n" for event in events))
        else:
            message = {"role": "assistant", "content": text or None, **({"tool_calls": calls} if calls else {})}
            self._send(200, "application/json", json.dumps({"choices": [end | {"message": message}], "usage": usage}))

    def _send(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
