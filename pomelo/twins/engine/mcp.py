"""A twin's operations as MCP tools, over stateless streamable HTTP.

This is the protocol's small stateless core, written out because the SDK's server needs a task group
and tens of milliseconds for each instance, and there is an instance for each run.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec
from pydantic.alias_generators import to_snake

from pomelo import __version__
from pomelo.twins.engine.hints import did_you_mean
from pomelo.twins.engine.operations import Api, Operation, Tool
from pomelo.twins.engine.routing import segments
from pomelo.twins.engine.wire import Json, Problem, Refusal, Reply, Request, json_object, json_value

if TYPE_CHECKING:
    from pomelo.twins.engine.twin import Twin

VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND = -32700, -32600, -32601


def handle(twin: Twin, request: Request, denied: Refusal | None, malformed: Refusal | None) -> Reply:
    """JSON-RPC at /mcp, and plain forms for shell scripts below it."""
    if malformed and malformed.problem is Problem.TOO_LARGE:
        return twin.call(request, None, {"_unread": ""}, denied or malformed)[0]
    try:
        reply = _route(twin, request, denied)
    except Refusal as refusal:
        reply = Reply(_error(None, PARSE_ERROR, refusal.message), 400)
    return twin.service.dialect.refuse(denied) if denied else reply


def _route(twin: Twin, request: Request, denied: Refusal | None) -> Reply:
    match request.method, segments(request.path)[1:]:
        case "POST", []:
            body = json_value(request.body)
            answers = [_answer(twin, request, m, denied) for m in (body if isinstance(body, list) else [body])]
            if not (answers := [answer for answer in answers if answer]):
                return Reply(status=202)
            return Reply(answers if isinstance(body, list) else answers[0])
        case _, []:
            return Reply(status=405, headers={"allow": "POST"})
        case "GET", ["tools"]:
            return Reply({"tools": _catalogue(twin.service.api)})
        case "POST", ["tools", name]:
            return _call(twin, request, name, json_object(request.body or b"{}"), denied)[0]
        case "POST", ["call"]:
            body = json_object(request.body)
            return _call(twin, request, body.get("tool"), body.get("arguments"), denied)[0]
    unsupported = Refusal(Problem.UNSUPPORTED, f"There is no {request.method} {request.path}")
    return twin.call(request, None, {}, denied or unsupported)[0]


def _answer(twin: Twin, request: Request, message: Any, denied: Refusal | None) -> Json | None:
    if not isinstance(message, dict) or not isinstance(params := message.get("params") or {}, dict):
        return _error(None, INVALID_REQUEST, "A message and its params must be JSON objects")
    result: Json
    match message.get("method"):
        case "initialize":
            wanted = params.get("protocolVersion")
            result = {
                "protocolVersion": wanted if wanted in VERSIONS else VERSIONS[-1],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": f"pomelo-{twin.service.name}", "version": __version__},
            }
        case "ping":
            result = {}
        case "tools/list":
            result = {"tools": _catalogue(twin.service.api)}
            twin.tools_listed.set()
        case "tools/call":
            reply, ok = _call(twin, request, params.get("name"), params.get("arguments"), denied)
            text = reply.content().decode(errors="replace") or msgspec.json.encode({"status": reply.status}).decode()
            result = {"content": [{"type": "text", "text": text}], "isError": not ok}
            result["_meta"] = {"status": reply.status, "retryAfter": reply.headers.get("retry-after")}
        case method:
            return _error(message["id"], METHOD_NOT_FOUND, f"No method {method}") if "id" in message else None
    return {"jsonrpc": "2.0", "id": message["id"], "result": result} if "id" in message else None


def _call(twin: Twin, request: Request, name: Any, given: Any, denied: Refusal | None) -> tuple[Reply, bool]:
    tools, name = twin.service.api.tools, str(name)
    tool = tools.get(name)
    arguments = dict(given) if isinstance(given, dict) else {"_unread": given} if given else {}
    if tool is None:
        unknown = Refusal(Problem.UNSUPPORTED, f"Unknown tool `{name}`{did_you_mean(name[:100], tools)}")
        return twin.call(request, None, arguments, denied or unknown, name)
    operation = tool.operations.get("") or tool.operations.get(str(arguments.pop("method", "")))
    if operation is None:
        unknown = Refusal(Problem.UNSUPPORTED, f"`method` must be one of: {', '.join(tool.operations)}")
        return twin.call(request, None, given if isinstance(given, dict) else {}, denied or unknown, name)
    arguments = {_spelled(tool, operation, key): value for key, value in arguments.items()}
    refusal = denied
    if "_unread" in arguments:
        refusal = refusal or Refusal(Problem.MALFORMED, "`arguments` must be a JSON object")
    for key in tool.requires:
        if not arguments.get(key):
            refusal = refusal or Refusal(Problem.MISSING, f"{key}: Field required", key)
    return twin.call(request, operation, arguments, refusal, name)


def _spelled(tool: Tool, operation: Operation, key: str) -> str:
    """Vendors' servers mix `pullNumber` with `issue_number`, so either spelling is read."""
    if key in tool.renames:
        return tool.renames[key]
    return key if key in operation.parameters or to_snake(key) not in operation.parameters else to_snake(key)


def _error(id_: Any, code: int, message: str) -> Json:
    return {"jsonrpc": "2.0", "id": id_, "error": {"code": code, "message": message}}


@cache
def _catalogue(api: Api) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode([_described(tool) for tool in api.tools.values()]))


def _described(tool: Tool) -> Json:
    schemas = [_plain(operation.model.model_json_schema()) for operation in tool.operations.values()]
    shown = {own: alias for alias, own in tool.renames.items()}
    properties = {shown.get(k, k): v for schema in schemas for k, v in schema["properties"].items()}
    required = [key for key in properties if tool.renames.get(key, key) in tool.requires] + [
        shown.get(key, key)
        for key in schemas[0]["properties"]
        if all(key in schema.get("required", ()) for schema in schemas)
    ]
    if "" not in tool.operations:
        properties = {"method": {"type": "string", "enum": list(tool.operations)}, **properties}
        required.insert(0, "method")
    return {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": {"type": "object", "properties": properties, "required": required},
        "annotations": {"readOnlyHint": all(operation.reads for operation in tool.operations.values())},
    }


def _plain(schema: Json, definitions: Json | None = None) -> Json:
    """The schema without references, titles or nulls: a model pays for every token of it."""
    definitions = schema.get("$defs", definitions) or {}
    plain = {k: v for k, v in schema.items() if k not in ("title", "$defs") and v is not None}
    if reference := plain.pop("$ref", None):
        return _plain(definitions[reference.rpartition("/")[2]] | plain, definitions)
    if "anyOf" in plain:
        choices = [_plain(choice, definitions) for choice in plain.pop("anyOf") if choice != {"type": "null"}]
        return plain | (choices[0] if len(choices) == 1 else {"anyOf": choices})
    if "items" in plain:
        plain["items"] = _plain(plain["items"], definitions)
    if "properties" in plain:
        plain["properties"] = {key: _plain(value, definitions) for key, value in plain["properties"].items()}
    return plain
