"""The vendors' own descriptions of their APIs, read from their packages, as JSON Schema."""

import inspect
import json
import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jsonschema
import stripe

from pomelo import twins

INSTALLED = Path(__file__).parents[2] / ".tools" / "vendors"
STRIPE_OBJECTS = "Balance BalanceTransaction Charge Customer Event PaymentIntent PaymentMethod Price Product Refund"
_STRIPE_CALL = re.compile(
    r'    def (?!_)\w+\([^)]*?"(\w+Params)".*?\) -> "([\w\[\]]+)":.*?self\._request\(\s*"(\w+)",\s*"([^"]+)"', re.DOTALL
)


@dataclass
class Route:
    """What a vendor says of one route: the names of its parameters, and the schema of each status of success."""

    parameters: set[str]
    responses: dict[int, dict]
    definitions: dict

    def faults(self, status, body):
        if status not in self.responses:
            return [f"the status {status} is not among {list(self.responses)}"]
        schema = {"allOf": [self.responses[status]], "$defs": self.definitions}
        errors = jsonschema.Draft202012Validator(schema).iter_errors(body)
        return sorted({f"{leaf.json_path}: {leaf.message[:200]}" for error in errors for leaf in _leaves(error)})


def _leaves(error):
    """Of several alternatives that all failed, the faults of the one that came nearest."""
    if not error.context:
        return [error]
    alternatives = {}
    for cause in error.context:
        if cause.relative_schema_path:  # the alternative `false` has none
            alternatives.setdefault(cause.relative_schema_path[0], []).extend(_leaves(cause))
    near = [causes for causes in alternatives.values() if any(_is_inside(cause, error) for cause in causes)]
    return min(near, key=len) if near else [error]


def _is_inside(cause, error):
    return len(cause.absolute_path) > len(error.absolute_path) or cause.validator not in ("type", "const", "enum", None)


def shape(route):
    """A route without the names of its slots, as in `GET /users/{}`."""
    return re.sub(r"\{[^}]*\}", "{}", route)


def _installed(path):
    assert (INSTALLED / path).exists(), f"{INSTALLED / path} is missing: scripts/test installs it"
    return INSTALLED / path


@cache
def github():
    api = json.loads(_installed("node_modules/@octokit/openapi/generated/api.github.com.json").read_bytes())
    definitions = {name: _from_openapi(schema) for name, schema in api["components"]["schemas"].items()}

    def resolved(node):
        if "$ref" not in node:
            return node
        _, _, kind, name = node["$ref"].split("/")
        return api["components"][kind][name]

    def fields(schema):
        schema = resolved(schema)
        alternatives = [*schema.get("oneOf", ()), *schema.get("anyOf", ()), *schema.get("allOf", ())]
        return set(schema.get("properties", ())).union(*map(fields, alternatives))

    def json_of(node):
        return resolved(node).get("content", {}).get("application/json", {}).get("schema", {})

    routes = {}
    for path, methods in api["paths"].items():
        for method, about in methods.items():
            query = {p["name"] for p in map(resolved, about.get("parameters", ())) if p["in"] == "query"}
            successes = {int(code): reply for code, reply in about["responses"].items() if code.startswith("2")}
            responses = {code: _from_openapi(json_of(reply)) for code, reply in successes.items()}
            body = fields(json_of(about.get("requestBody", {})))
            routes[shape(f"{method.upper()} {path}")] = Route(query | body, responses, definitions)
    return routes


def _from_openapi(schema):
    """An OpenAPI 3.0 schema as JSON Schema."""
    if "$ref" in schema:
        return {"$ref": schema["$ref"].replace("components/schemas", "$defs")}
    converted = dict(schema)
    if "properties" in schema:
        converted["properties"] = {name: _from_openapi(field) for name, field in schema["properties"].items()}
    if "items" in schema:
        converted["items"] = _from_openapi(schema["items"])
    if isinstance(schema.get("additionalProperties"), dict):
        converted["additionalProperties"] = _from_openapi(schema["additionalProperties"])
    for keyword in ("allOf", "anyOf", "oneOf"):
        if keyword in schema:
            # GitHub's alternatives overlap, so its `oneOf` can only mean `anyOf`.
            converted[keyword.replace("one", "any")] = list(map(_from_openapi, converted.pop(keyword)))
    return {"anyOf": [{"type": "null"}, converted]} if schema.get("nullable") else converted


@cache
def _typescript():
    methods = [name for name in twins.service("slack").api.operations if "." in name]
    script = Path(__file__).with_name("vendors") / "schemas.cjs"
    command = ["node", script, *methods, *STRIPE_OBJECTS.split(), "DeletedCustomer"]
    return json.loads(subprocess.check_output(command, cwd=_installed("node_modules").parent))


@cache
def slack():
    types, definitions = _typescript()["types"], _typescript()["$defs"]
    methods = {name: about for name, about in types.items() if "." in name}
    return {
        f"{verb} {prefix}/{name}": Route(set(about["arguments"]), {200: about["response"]}, definitions)
        for name, about in methods.items()
        for verb in ("GET", "POST")
        for prefix in ("", "/api")
    }


def slack_block_types():
    definitions = _typescript()["$defs"]
    blocks = [definitions[block["$ref"].rpartition("/")[2]] for block in _typescript()["types"]["KnownBlock"]["anyOf"]]
    return {block["properties"]["type"]["const"] for block in blocks}


def emoji_code_points():
    data = json.loads(_installed("node_modules/emoji-datasource/emoji.json").read_bytes())
    return {name: emoji["unified"] for emoji in data for name in emoji["short_names"]}


@cache
def stripe_routes():
    """The routes and parameters are those of the Python library; only the TypeScript types tell null from absent."""
    routes = {}
    for name in (*STRIPE_OBJECTS.split(), "CustomerPaymentMethod"):
        source = inspect.getsource(getattr(stripe, f"{name}Service"))
        for params, returned, verb, path in _STRIPE_CALL.findall(source):
            names = getattr(stripe.params, params).__annotations__.keys() - stripe.RequestOptions.__annotations__
            schema = _stripe_schema("DeletedCustomer" if params == "CustomerDeleteParams" else returned)
            routes[shape(f"{verb.upper()} {path}")] = Route(names, {200: schema}, _typescript()["$defs"])
    return routes


def _stripe_schema(returned):
    container, _, item = returned.rstrip("]").rpartition("[")
    schema = _typescript()["types"].get(item, False)
    if not container:
        return schema
    fields = {"data": {"type": "array", "items": schema, "minItems": 1}, "has_more": {"type": "boolean"}}
    fields |= {"object": {"const": "list"}, "url": {"type": "string"}}
    if container == "SearchResultObject":
        fields |= {"object": {"const": "search_result"}, "next_page": {"type": ["string", "null"]}}
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
