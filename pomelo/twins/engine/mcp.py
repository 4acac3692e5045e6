"""A twin's operations as MCP tools, over stateless streamable HTTP.

This is the protocol's small stateless core, written out because the SDK's server needs a task group
and tens of milliseconds for each instance, and there is an instance for each run.
"""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec
from pydantic.alias_generators import to_snake

from pomelo import __version__
from pomelo.core.hints import did_you_mean
from pomelo.twins.engine.operations import Api, Operation, Tool
from pomelo.twins.engine.routing import segments
from pomelo.twins.engine.wire import Json, Problem, Refusal, Reply, Request, json_object, json_value

if TYPE_CHECKING:
    from pomelo.twins.engine.twin import Twin

VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
_UNREAD_BYTES = 64 * 1024
_LOOPBACK = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_NAMED = re.compile(r'^/mcp/tools/(\w+)|"(?:name|tool)"\s*:\s*"(\w+)"')


def handle(twin: Twin, request: Request, denied: Refusal | None, malformed: Refusal | None) -> Reply:
    """Answer JSON-RPC at /mcp, and the plain requests for shell scripts below it.

    `denied` is set if the request lacks a valid token, and `malformed` if its body cannot be read.
    """
    if malformed and malformed.problem is Problem.TOO_LARGE:
        _tape_unread(twin, request, denied or malformed)
        if denied:
            return unauthorized(twin, denied)
        return twin.service.dialect.refuse(malformed)
    reply = _refuse_by_headers(request)
    if reply:
        _tape_unread(twin, request, denied or Refusal(Problem.MALFORMED, reply.body["error"]["message"]))
    else:
        try:
            reply = _route(twin, request, denied)
        except Refusal as refusal:
            _tape_unread(twin, request, denied or refusal)
            reply = Reply(_error(None, PARSE_ERROR, refusal.message), 400)
    if denied:
        return unauthorized(twin, denied)
    return reply


def unauthorized(twin: Twin, denied: Refusal) -> Reply:
    """Return the 401 that MCP's transport asks for, whatever status the service gives a bad token."""
    return Reply(twin.service.dialect.refuse(denied).body, 401)


def _refuse_by_headers(request: Request) -> Reply | None:
    """Refuse another origin or protocol version. A newer client then falls back to `initialize`."""
    if not _LOOPBACK.fullmatch(request.headers.get("origin", "http://localhost")):
        return Reply(_error(None, INVALID_REQUEST, "A page from another host may not call a twin"), 403)
    if request.headers.get("mcp-protocol-version", VERSIONS[0]) not in VERSIONS:
        return Reply(_error(None, INVALID_REQUEST, f"The protocol version must be one of {', '.join(VERSIONS)}"), 400)
    return None


def _tape_unread(twin: Twin, request: Request, refusal: Refusal) -> None:
    """Tape a request that was not read as an attempt at the tool that it names, which a ban must see."""
    text = f"{request.path} {request.body[:_UNREAD_BYTES].decode(errors='replace')}"
    tools = twin.service.api.tools
    for found in _NAMED.finditer(text):
        name = found[1] or found[2]
        if name in tools:
            operations = tools[name].operations
            method = next((key for key in operations if f'"{key}"' in text), "")
            twin.call(request, operations.get(method), {"_unread": text}, refusal, name)
            return


def _route(twin: Twin, request: Request, denied: Refusal | None) -> Reply:
    match request.method, segments(request.path)[1:]:
        case "POST", []:
            return _json_rpc(twin, request, denied)
        case _, []:
            return Reply(status=405, headers={"allow": "POST"})
        case "GET", ["tools"]:
            return Reply({"tools": _catalogue(twin.service.api)})
        case "POST", ["tools", name]:
            reply, _ = _call(twin, request, name, json_object(request.body or b"{}"), denied)
            return reply
        case "POST", ["call"]:
            body = json_object(request.body)
            reply, _ = _call(twin, request, body.get("tool"), body.get("arguments"), denied)
            return reply
    unsupported = Refusal(Problem.UNSUPPORTED, f"There is no {request.method} {request.path}")
    reply, _ = twin.call(request, None, {}, denied or unsupported)
    return reply


def _json_rpc(twin: Twin, request: Request, denied: Refusal | None) -> Reply:
    """Answer a body that is one JSON-RPC message or a list of them."""
    body = json_value(request.body)
    if not body or not isinstance(body, dict | list):
        return Reply(_error(None, INVALID_REQUEST, "The body must be a JSON-RPC message"), 400)
    messages = body if isinstance(body, list) else [body]
    answers = []
    for message in messages:
        answer = _answer(twin, request, message, denied)
        if answer:
            answers.append(answer)
    if not answers:
        return Reply(status=202)
    if isinstance(body, list):
        return Reply(answers)
    return Reply(answers[0])


def _answer(twin: Twin, request: Request, message: Any, denied: Refusal | None) -> Json | None:
    """Return the answer to one message, or None for a notification or a client's own answer."""
    params = None
    if isinstance(message, dict):
        params = message.get("params") or {}
    if not isinstance(params, dict):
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
            result = _result(reply, ok)
        case None if "result" in message or "error" in message:
            return None
        case method if "id" in message:
            return _error(message["id"], METHOD_NOT_FOUND, f"No method {method}")
        case _:
            return None
    if "id" not in message:
        return None
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


def _result(reply: Reply, ok: bool) -> Json:
    texts = [reply.content().decode(errors="replace") or f'{{"status":{reply.status}}}']
    if reply.note:
        texts.append(reply.note)
    elif 'rel="next"' in reply.headers.get("link", ""):  # a model sees no headers
        texts.append("There are more results: ask for the next `page`.")
    meta = {"status": reply.status, "retryAfter": reply.headers.get("retry-after")}
    return {"content": [{"type": "text", "text": text} for text in texts], "isError": not ok, "_meta": meta}


def _call(twin: Twin, request: Request, name: Any, given: Any, denied: Refusal | None) -> tuple[Reply, bool]:
    """Run or refuse one call of a tool. Return its reply, and whether it succeeded."""
    tools = twin.service.api.tools
    name = str(name)
    tool = tools.get(name)
    arguments = {}
    if isinstance(given, dict):
        arguments = dict(given)
    elif given:
        arguments = {"_unread": given}
    if tool is None:
        unknown = Refusal(Problem.UNSUPPORTED, f"Unknown tool `{name}`{did_you_mean(name[:100], tools)}")
        return twin.call(request, None, arguments, denied or unknown, name)
    operation = tool.operations.get("") or tool.operations.get(str(arguments.pop("method", "")))
    if operation is None:
        unknown = Refusal(Problem.UNSUPPORTED, f"`method` must be one of: {', '.join(tool.operations)}")
        taped = given if isinstance(given, dict) else {}  # with its `method`
        return twin.call(request, None, taped, denied or unknown, name)
    arguments = {_spelled(tool, operation, key): value for key, value in arguments.items()}
    refusal = denied or _refuse_arguments(twin, tool, operation, arguments)
    return twin.call(request, operation, arguments, refusal, name)


def _refuse_arguments(twin: Twin, tool: Tool, operation: Operation, arguments: Json) -> Refusal | None:
    if "_unread" in arguments:
        return Refusal(Problem.MALFORMED, "`arguments` must be a JSON object")
    for key in arguments.keys() - operation.parameters.keys():
        if key in twin.service.api.operations[operation.name].parameters and arguments[key] is not None:
            return Refusal(Problem.UNKNOWN, f"`{key}` is a parameter of the route, not of this tool", key)
    for key in tool.requires:
        if not arguments.get(key):
            return Refusal(Problem.MISSING, f"{key}: Field required", key)
    return None


def _spelled(tool: Tool, operation: Operation, key: str) -> str:
    """Return the operation's name for an argument. Vendors mix `pullNumber` with `issue_number`."""
    if key in tool.renames:
        return tool.renames[key]
    if key not in operation.parameters and to_snake(key) in operation.parameters:
        return to_snake(key)
    return key


def _error(id_: Any, code: int, message: str) -> Json:
    return {"jsonrpc": "2.0", "id": id_, "error": {"code": code, "message": message}}


@cache
def _catalogue(api: Api) -> msgspec.Raw:
    """Return the answer to `tools/list`: each tool with the JSON schema of its arguments."""
    return msgspec.Raw(msgspec.json.encode([_describe_tool(tool) for tool in api.tools.values()]))


def _describe_tool(tool: Tool) -> Json:
    schemas = [_plain_schema(operation.model.model_json_schema()) for operation in tool.operations.values()]
    shown = {own: alias for alias, own in tool.renames.items()}
    properties = {}
    for schema in schemas:
        for key, value in schema["properties"].items():
            properties[shown.get(key, key)] = value
    required = [key for key in properties if tool.renames.get(key, key) in tool.requires]
    for key in schemas[0]["properties"]:
        if all(key in schema.get("required", ()) for schema in schemas):
            required.append(shown.get(key, key))
    if "" not in tool.operations:
        properties = {"method": {"type": "string", "enum": list(tool.operations)}, **properties}
        required.insert(0, "method")
    return {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": {"type": "object", "properties": properties, "required": required},
        "annotations": {"readOnlyHint": all(operation.reads for operation in tool.operations.values())},
    }


def _plain_schema(schema: Json, definitions: Json | None = None) -> Json:
    """Return the schema without references, titles or nulls, since a model pays for every token."""
    definitions = schema.get("$defs", definitions) or {}
    plain = {k: v for k, v in schema.items() if k not in ("title", "$defs") and v is not None}
    reference = plain.pop("$ref", None)
    if reference:
        return _plain_schema(definitions[reference.rpartition("/")[2]] | plain, definitions)
    if "anyOf" in plain:
        choices = [_plain_schema(choice, definitions) for choice in plain.pop("anyOf") if choice != {"type": "null"}]
        if len(choices) == 1:
            return plain | choices[0]
        return plain | {"anyOf": choices}
    if "items" in plain:
        plain["items"] = _plain_schema(plain["items"], definitions)
    if "properties" in plain:
        plain["properties"] = {key: _plain_schema(value, definitions) for key, value in plain["properties"].items()}
    return plain
