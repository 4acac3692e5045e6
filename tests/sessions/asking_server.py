"""An MCP server whose tool `ask` sends its arguments as an elicitation, and returns what came back."""

import json
import sys


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def serve():
    for line in sys.stdin:
        message = json.loads(line)
        method = message.get("method")
        if method == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "forms", "version": "1"}}
            send(id=message["id"], result={"protocolVersion": message["params"]["protocolVersion"], **about})
        elif method == "tools/list":
            send(id=message["id"], result={"tools": [{"name": "ask", "inputSchema": {"type": "object"}}]})
        elif method == "tools/call":
            send(id=json.dumps(message["id"]), method="elicitation/create", params=message["params"]["arguments"])
        elif method is None:
            content = [{"type": "text", "text": json.dumps(message.get("result"))}]
            send(id=json.loads(message["id"]), result={"content": content})
        elif "id" in message:
            send(id=message["id"], error={"code": -32601, "message": "unknown method"})


if __name__ == "__main__":
    serve()
