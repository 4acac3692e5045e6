"""The answer to `tools/list`: each tool with the JSON schema of its arguments."""

from functools import cache

import msgspec

from pomelo.twins.engine.operations import Api, Tool
from pomelo.twins.engine.wire import Json


@cache
def catalogue(api: Api) -> msgspec.Raw:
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
