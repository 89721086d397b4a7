"""A stdio server of the 2025-11-25 revision, written on the wire so that it starts at once.

Its arguments are the JSON list of its tools and a file, to which it appends each call's name.
A call's behaviour depends on that name.
"""

import json
import sys
from pathlib import Path

TOOLS, LOG = json.loads(sys.argv[1]), Path(sys.argv[2])
FORM = {"type": "object", "properties": {"seats": {"type": "integer"}}, "required": ["seats"]}
deferred_messages = []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def send_text(request_id, value):
    send(id=request_id, result={"content": [{"type": "text", "text": json.dumps(value)}]})


def handle_call(request_id, name, arguments):
    previous_calls = LOG.read_text().split()
    LOG.write_text(" ".join([*previous_calls, name]))
    if name == "flood":
        while True:
            sys.stdout.write("x" * 1_000_000)
    elif name == "garble":
        print('{"jsonrpc": "2.0", "id": ', flush=True)
    elif name == "connect_account" and name not in previous_calls:
        page = {"mode": "url", "message": "Link it.", "url": arguments["url"], "elicitationId": "e"}
        error = {"code": -32042, "message": "Visit a page", "data": {"elicitations": [page]}}
        send(id=request_id, error=error)
    elif name in ("book", "echo_later"):  # Deferred until `batch` calls are in flight.
        deferred_messages.append((request_id, name, arguments))
        if len(deferred_messages) == arguments.get("batch", 1):
            for request_id, name, arguments in sorted(deferred_messages, key=lambda item: item[1]):
                if name == "book":
                    params = {"message": arguments["trip"], "requestedSchema": FORM}
                    send(id=f"ask-{request_id}", method="elicitation/create", params=params)
                else:
                    send_text(request_id, arguments)
            deferred_messages.clear()
    else:
        send_text(request_id, arguments)


print("Inventory server 2.1 is ready", flush=True)
for line in sys.stdin:
    message = json.loads(line)
    method, params = message.get("method"), message.get("params") or {}
    if method is None:
        send_text(int(message["id"].removeprefix("ask-")), message["result"])
    elif method == "initialize":
        info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "scripted", "version": "1"}}
        send(id=message["id"], result={"protocolVersion": params["protocolVersion"], **info})
    elif method == "tools/list":
        cursor = {"nextCursor": "again"} if "endless" in str(TOOLS) else {}
        send(id=message["id"], result={"tools": [] if cursor else TOOLS, **cursor})
    elif method == "tools/call":
        handle_call(message["id"], params["name"], params.get("arguments", {}))
    elif "id" in message:
        send(id=message["id"], error={"code": -32601, "message": "Method not found"})
