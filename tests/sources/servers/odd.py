"""A handshake-era MCP server on stdio, written by hand so that it can misbehave. Its arguments are its quirks.

It runs in the test's folder, where the file `tools.json` replaces its list and `ledger` records its calls.
"""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

QUIRKS = sys.argv[1:]
STATE = {"url": "blank"}
NAMES = ["say", "die", "flood", "environment", "family"]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


def listing(cursor):
    path = Path("tools.json")
    tools = json.loads(path.read_text()) if path.exists() else [{"name": name, "inputSchema": {}} for name in NAMES]
    if "endless" in QUIRKS:
        return {"tools": [], "nextCursor": "again"}
    start = int(cursor or 0)
    return {"tools": tools[start : start + 2], **({"nextCursor": str(start + 2)} if start + 2 < len(tools) else {})}


def call(name, arguments):
    with Path("ledger").open("a") as ledger:
        print(name, file=ledger)
    if name == "die":
        os._exit(3)
    if name == "page":  # opens the page if one is given, and says which is open in which process
        STATE.update(arguments)
        print("Showing", STATE["url"], file=sys.stderr, flush=True)
        while Path(f"loading {STATE['url']}").exists():
            time.sleep(0.01)
        return {"result": text([STATE["url"], os.getpid()])}
    if name == "flood":
        return {"result": text("x" * arguments["size"])}
    if name == "environment":
        return {"result": text(dict(os.environ))}
    if name == "family":
        return {"result": text([os.getpid(), subprocess.Popen(["sleep", "120"]).pid])}
    return arguments or {"result": text(name)}


def main():
    print("Starting with the token", os.environ.get("TOKEN"), file=sys.stderr, flush=True)
    print("A banner that is not JSON", flush=True)
    if "crash" in QUIRKS:
        sys.exit("The folder /data does not exist")
    if "alone" in QUIRKS:  # as a browser locks its profile
        fcntl.flock(os.open("profile", os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
    if "stubborn" in QUIRKS:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for line in sys.stdin:
        request = json.loads(line)
        method, params = request["method"], request.get("params", {})
        if "id" not in request or "mute" in QUIRKS:
            continue
        if method == "initialize":
            about = {"name": "odd", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
            send(id=request["id"], result=result)
        elif method == "tools/list":
            is_broken = "nonsense" in QUIRKS or Path("nonsense").exists()
            send(id=request["id"], result={"tools": 7} if is_broken else listing(params.get("cursor")))
        elif method == "tools/call":
            send(id=request["id"], **call(params["name"], params["arguments"]))
        elif "strict" in QUIRKS:
            sys.exit("Expected initialize")
        else:
            send(id=request["id"], error={"code": -32601, "message": "Method not found"})
    if "stubborn" in QUIRKS:
        time.sleep(120)


if __name__ == "__main__":
    main()
