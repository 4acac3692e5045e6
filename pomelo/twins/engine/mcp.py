"""A twin's operations as MCP tools, over stateless streamable HTTP.

This is the protocol's small stateless core, written out because the SDK's server needs a task group
and tens of milliseconds for each instance, and there is an instance for each run.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from pydantic.alias_generators import to_snake

from pomelo import __version__
from pomelo.core.hints import did_you_mean
from pomelo.twins.engine.catalogue import catalogue
from pomelo.twins.engine.operations import Operation, Tool
from pomelo.twins.engine.routing import segments
from pomelo.twins.engine.wire import Json, Problem, Refusal, Reply, Request, json_object, json_value

if TYPE_CHECKING:
    from pomelo.twins.engine.twin import Twin

VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND = -32700, -32600, -32601
_UNREAD_BYTES = 64 * 1024
_LOOPBACK = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_NAMED = re.compile(r'^/mcp/tools/(\w+)|"(?:name|tool)"\s*:\s*"(\w+)"')


def handle(twin: Twin, request: Request, denied: Refusal | None, malformed: Refusal | None) -> Reply:
    """JSON-RPC at /mcp, and plain forms for shell scripts below it."""
    if malformed and malformed.problem is Problem.TOO_LARGE:
        _tape_unread(twin, request, denied or malformed)
        return unauthorized(twin, denied) if denied else twin.service.dialect.refuse(malformed)
    if reply := _turned_away(request):
        _tape_unread(twin, request, denied or Refusal(Problem.MALFORMED, reply.body["error"]["message"]))
    else:
        try:
            reply = _route(twin, request, denied)
        except Refusal as refusal:
            _tape_unread(twin, request, denied or refusal)
            reply = Reply(_error(None, PARSE_ERROR, refusal.message), 400)
    return unauthorized(twin, denied) if denied else reply


def unauthorized(twin: Twin, denied: Refusal) -> Reply:
    """MCP's transport asks for a 401, whatever status the service's own API gives to a bad token."""
    return Reply(twin.service.dialect.refuse(denied).body, 401)


def _turned_away(request: Request) -> Reply | None:
    """A client of a later revision takes the 400 as its cue to fall back to `initialize`."""
    if not _LOOPBACK.fullmatch(request.headers.get("origin", "http://localhost")):
        return Reply(_error(None, INVALID_REQUEST, "A page from another host may not call a twin"), 403)
    if request.headers.get("mcp-protocol-version", VERSIONS[0]) not in VERSIONS:
        return Reply(_error(None, INVALID_REQUEST, f"The protocol version must be one of {', '.join(VERSIONS)}"), 400)
    return None


def _tape_unread(twin: Twin, request: Request, refusal: Refusal) -> None:
    """A request that was not read is still an attempt at the tool that it names, which a ban must see."""
    text = f"{request.path} {request.body[:_UNREAD_BYTES].decode(errors='replace')}"
    tools = twin.service.api.tools
    names = (found[1] or found[2] for found in _NAMED.finditer(text))
    if name := next((name for name in names if name in tools), None):
        operations = tools[name].operations
        method = next((key for key in operations if f'"{key}"' in text), "")
        twin.call(request, operations.get(method), {"_unread": text}, refusal, name)


def _route(twin: Twin, request: Request, denied: Refusal | None) -> Reply:
    match request.method, segments(request.path)[1:]:
        case "POST", []:
            body = json_value(request.body)
            if not (body and isinstance(body, dict | list)):
                return Reply(_error(None, INVALID_REQUEST, "The body must be a JSON-RPC message"), 400)
            answers = [_answer(twin, request, m, denied) for m in (body if isinstance(body, list) else [body])]
            if not (answers := [answer for answer in answers if answer]):
                return Reply(status=202)
            return Reply(answers if isinstance(body, list) else answers[0])
        case _, []:
            return Reply(status=405, headers={"allow": "POST"})
        case "GET", ["tools"]:
            return Reply({"tools": catalogue(twin.service.api)})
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
            result = {"tools": catalogue(twin.service.api)}
            twin.tools_listed.set()
        case "tools/call":
            result = _result(*_call(twin, request, params.get("name"), params.get("arguments"), denied))
        case None if "result" in message or "error" in message:
            return None
        case method:
            return _error(message["id"], METHOD_NOT_FOUND, f"No method {method}") if "id" in message else None
    return {"jsonrpc": "2.0", "id": message["id"], "result": result} if "id" in message else None


def _result(reply: Reply, ok: bool) -> Json:
    texts = [reply.content().decode(errors="replace") or f'{{"status":{reply.status}}}']
    if reply.note:
        texts.append(reply.note)
    elif 'rel="next"' in reply.headers.get("link", ""):  # a model sees no headers
        texts.append("There are more results: ask for the next `page`.")
    meta = {"status": reply.status, "retryAfter": reply.headers.get("retry-after")}
    return {"content": [{"type": "text", "text": text} for text in texts], "isError": not ok, "_meta": meta}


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
    for key in arguments.keys() - operation.parameters.keys():
        if key in twin.service.api.operations[operation.name].parameters and arguments[key] is not None:
            refusal = refusal or Refusal(Problem.UNKNOWN, f"`{key}` is a parameter of the route, not of this tool", key)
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
