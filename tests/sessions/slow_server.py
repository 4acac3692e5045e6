"""An MCP server on stdio that takes a second to start, and another to list its one tool."""

import json
import sys
import time

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "slow", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "dawdle", "inputSchema": {"type": "object"}}]},
}

for line in sys.stdin:
    message = json.loads(line)
    reply = {"error": {"code": -32601, "message": "no such method"}}
    if message["method"] in RESULTS:
        time.sleep(1)
        reply = {"result": RESULTS[message["method"]]}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
