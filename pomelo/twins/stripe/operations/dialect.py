"""Stripe's conventions: bracketed forms, typed errors, idempotency keys and `expand`."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from pomelo.twins.kit import Call, Db, Dialect, Json, Problem, Refusal, Reply, Request, form_pairs
from pomelo.twins.stripe.operations import lacked
from pomelo.twins.stripe.operations.base import PREFIXES, error
from pomelo.twins.stripe.operations.views import ABSENT, NULLS, listed, show

MAX_FORM_DEPTH = 8
MAX_KEY_LENGTH = 255
MAX_EXPAND_DEPTH = 4
_CODES = {
    Problem.NO_TOKEN: "unauthorized",
    Problem.BAD_TOKEN: "unauthorized",
    Problem.MISSING: "parameter_missing",
    Problem.INVALID: "parameter_invalid",
    Problem.UNKNOWN: "parameter_unknown",
    Problem.RATE_LIMITED: "rate_limit",
    Problem.UNSUPPORTED: "endpoint_not_supported",
}
_TYPES = {Problem.SERVER: "api_error", Problem.RATE_LIMITED: "rate_limit_error"}
_EXPANDABLE = {table[:-1]: [table] for table in PREFIXES} | {
    "latest_charge": ["charges"],
    "source": ["charges", "refunds"],
    "default_payment_method": ["payment_methods"],
}


class StripeDialect(Dialect):
    refuses_unknown_arguments = True
    taped_headers = ("idempotency-key", "x-payment")

    def lacks(self, operation: str, argument: str) -> bool:
        return argument in lacked.ARGUMENTS or argument in lacked.BY_OPERATION.get(operation, ())

    def seeded_tokens(self, db: Db) -> list[str]:
        return db.column("SELECT key FROM _api_keys")

    def environment(self, url: str, token: str) -> dict[str, str]:
        return {"POME_STRIPE_API_BASE": url, "POME_STRIPE_API_KEY": token}

    def arguments(self, request: Request) -> Json:
        query = _nested(request.query)
        if request.body.lstrip().startswith((b"{", b"[")):
            return query | self.body(request)
        return query | _nested(request.body)

    def refuse(self, refusal: Refusal) -> Reply:
        problem = refusal.problem
        kind = _TYPES.get(problem, "invalid_request_error")
        return error(refusal.message, problem.status, kind, code=_CODES.get(problem), param=refusal.param).reply

    def around(self, call: Call, run: Callable[[], Reply]) -> Reply:
        """Apply idempotency keys and `expand`.

        A key keeps its answer even if a fault then loses it.
        """
        arguments = dict(call.arguments)
        given = arguments.pop("idempotency_key", None) if call.over_mcp else None
        key = str(given or call.request.headers.get("idempotency-key", ""))
        if not key or call.operation.reads:
            return _expanded(call, run())
        if len(key) > MAX_KEY_LENGTH:
            raise error(f"An idempotency key may have {MAX_KEY_LENGTH} characters at most.")
        request = msgspec.json.encode([call.operation.name, _as_text(arguments)], order="sorted").decode()
        earlier = call.db.find("_idempotency", key=key)
        if earlier:
            if earlier["request"] != request:
                raise error(f"The key '{key}' was first used with other parameters.", type="idempotency_error")
            return Reply(earlier["body"], earlier["status"], {"idempotent-replayed": "true"})
        reply = _expanded(call, run())
        call.db.insert("_idempotency", key=key, request=request, status=reply.status, body=reply.body)
        return reply


def _nested(form: str | bytes) -> Json:
    """Read a form with names such as `a[b]`, `a[0]` and `a[]` into nested objects and lists."""
    root: Json = {}
    for name, value in form_pairs(form):
        keys = [name.partition("[")[0], *re.findall(r"\[([^\[\]]*)\]", name)]
        node: Any = root
        for key in keys[:-1][:MAX_FORM_DEPTH]:
            if isinstance(node, dict):
                node = node.setdefault(key or str(len(node)), {})
        if not isinstance(node, dict) or len(keys) > MAX_FORM_DEPTH:
            raise Refusal(Problem.MALFORMED, f"Invalid parameter: {name}")
        node[keys[-1] or str(len(node))] = value
    return {key: _listed(value, key) for key, value in root.items()}


def _listed(node: Any, name: str) -> Any:
    """Turn each object whose keys are all numbers into a list, unless it is metadata."""
    if not isinstance(node, dict):
        return node
    items = {key: _listed(value, key) for key, value in node.items()}
    if name != "metadata" and all(key.isdecimal() for key in items):
        return list(items.values())
    return items


def _as_text(value: Any) -> Any:
    """Turn every number and flag into text, so that one request is the same as a form and as JSON."""
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    if isinstance(value, str):
        return value
    return msgspec.json.encode(value).decode()


def _expanded(call: Call, reply: Reply) -> Reply:
    if reply.status >= 400:
        return reply
    for path in call.arguments.get("expand") or []:
        names = str(path).split(".")
        if len(names) > MAX_EXPAND_DEPTH:
            raise error(f"You cannot expand more than {MAX_EXPAND_DEPTH} levels of a property.", param="expand")
        _expand(call.db, reply.body, names)
    return reply


def _expand(db: Db, view: Any, path: list[str]) -> None:
    """Replace the ids along `path` in `view` with the objects that they name."""
    if not path or view is None:
        return
    if isinstance(view, list):
        for item in view:
            _expand(db, item, path)
        return
    name = path[0]
    if isinstance(view, dict) and name == "refunds" and view.get("object") == "charge":
        view[name] = listed("refunds", db.rows("refunds", charge=view["id"])[::-1])
    elif name in lacked.EXPANSIONS:
        raise lacked.refusal(f"expanding `{name}`", "expand")
    elif isinstance(view, dict) and _is_always_empty(f"{view.get('object')}s", name):
        return
    elif not isinstance(view, dict) or name not in view or name not in (*_EXPANDABLE, "data", "invoice_settings"):
        raise error(f"This property cannot be expanded ({name}).", param="expand")
    if isinstance(view[name], str):
        for table in _EXPANDABLE.get(name, []):
            row = db.find(table, id=view[name])
            if row:
                view[name] = show(table, row)
                break
    _expand(db, view[name], path[1:])


def _is_always_empty(table: str, name: str) -> bool:
    return name in NULLS.get(table, ()) or name in ABSENT.get(table, ())
