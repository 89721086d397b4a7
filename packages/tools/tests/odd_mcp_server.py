"""An MCP server with bad habits, written on the wire so that it starts at once.

It notes its pid, then each call, in the file that it is given.
"""

import json
import os
import sys
import time
from pathlib import Path

NAMES = ["pid", "exit", "stall", "reply", "refuse", "a.b", "a_b", "a/b", "9 lives", "é" * 70]
LOG, MUTE = Path(sys.argv[1]), "mute" in sys.argv


def note(text):
    with LOG.open("a") as log:
        print(text, file=log)


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "odd", "version": "1"}}
        return {"result": {"protocolVersion": params["protocolVersion"], **about}}
    if method == "tools/list":
        at = int(params.get("cursor", 0))
        shape = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
        more = {"nextCursor": str(at + 3)} if at + 3 < len(NAMES) else {}
        return {"result": {"tools": [{"name": n, **shape} for n in NAMES[at : at + 3]], **more}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "Method not found"}}
    note(name := params["name"])
    if name == "exit":
        os._exit(1)
    while name == "stall":
        send(method="notifications/message", params={"level": "info", "data": "Still here"})
        time.sleep(0.05)
    if name == "refuse":
        return {"error": {"code": -32602, "message": "Not today"}}
    if name == "reply":
        return {"result": params["arguments"]}
    return {
        "result": {
            "content": [{"type": "text", "text": str(os.getpid()) if name == "pid" else name}]
        }
    }


note(os.getpid())
for line in sys.stdin:
    if "id" in (request := json.loads(line)) and not MUTE:
        send(id=request["id"], **answer(request["method"], request.get("params") or {}))
