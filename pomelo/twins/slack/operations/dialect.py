"""Slack's conventions: forms, JSON or uploads in, and `ok` with an error code out."""

from collections.abc import Callable
from email.parser import BytesParser
from typing import Any

from pomelo.twins.kit import Call, Dialect, Json, Problem, Refusal, Reply, Request, form_pairs
from pomelo.twins.slack.operations.messages import deliver_due

UPLOAD = "/upload"
_ERRORS = {
    Problem.NO_TOKEN: "not_authed",
    Problem.BAD_TOKEN: "invalid_auth",
    Problem.MALFORMED: "invalid_json",
    Problem.TOO_LARGE: "request_too_large",
    Problem.RATE_LIMITED: "ratelimited",
    Problem.SERVER: "internal_error",
    Problem.UNSUPPORTED: "unsupported_endpoint",
}
_LACKED = {
    "bookmarks.add": ("entity_id", "parent_id"),
    "chat.update": ("file_ids",),
    "files.getUploadURLExternal": ("alt_text", "alt_txt"),
    "reactions.get": ("file", "file_comment"),
    "reactions.remove": ("file", "file_comment"),
    "search.messages": ("cursor",),
}


class SlackDialect(Dialect):
    def lacks(self, operation: str, argument: str) -> bool:
        return argument in _LACKED.get(operation, ())

    def token(self, request: Request, arguments: Json) -> str:
        return super().token(request, arguments) or str(arguments.get("token") or "")

    def body(self, request: Request) -> Json:
        kind = request.headers.get("content-type", "")
        if kind.startswith("multipart/"):
            return _multipart_fields(kind, request.body)
        if request.path.startswith(UPLOAD):
            return {"content": _text(request.body)}
        if kind.lower().startswith("application/json") or request.path.startswith("/mcp"):
            return super().body(request)
        if request.body.lstrip().startswith((b"{", b"[")):
            raise Refusal(Problem.INVALID, "A JSON body needs the header `Content-Type: application/json`")
        return dict(form_pairs(request.body))

    def refuse(self, refusal: Refusal) -> Reply:
        code = _ERRORS.get(refusal.problem, "invalid_arguments")
        body = {"ok": False, "error": code, "response_metadata": {"messages": [f"[ERROR] {refusal.message}"]}}
        if refusal.problem.status in (400, 401):  # Slack tells these only in the body
            return Reply(body, 200)
        return Reply(body, refusal.problem.status)

    def succeeded(self, reply: Reply) -> bool:
        return bool(reply.body["ok"])

    def around(self, call: Call, run: Callable[[], Reply]) -> Reply:
        deliver_due(call)
        return Reply({"ok": True, **(run().body or {})})


def _multipart_fields(content_type: str, body: bytes) -> Json:
    """Return the fields of a multipart form as text. Its `file` becomes `content`."""
    form = BytesParser().parsebytes(f"content-type: {content_type}\r\n\r\n".encode() + body)
    parts: list[Any] = list(form.walk())[1:]
    fields = {}
    for part in parts:
        name = str(part.get_param("name", header="content-disposition"))
        fields[name] = _text(part.get_payload(decode=True))
    return {"content" if name == "file" else name: text for name, text in fields.items()}


def _text(data: bytes | None) -> str:
    return (data or b"").decode(errors="replace")
