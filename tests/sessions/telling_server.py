"""An MCP server on stdio whose one tool tells where the server's file is, where it runs, and its token."""

import json
import os
import sys

TOLD = {"file": os.path.abspath(__file__), "folder": os.getcwd(), "token": os.environ.get("API_TOKEN")}
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "telling", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "tell", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": json.dumps(TOLD)}]},
}

for line in sys.stdin:
    message = json.loads(line)
    reply = {"error": {"code": -32601, "message": "no such method"}}
    if message["method"] in RESULTS:
        reply = {"result": RESULTS[message["method"]]}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
