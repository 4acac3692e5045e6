"""An MCP server's request for input: its form as questions, and the answers as the form's values."""

import math
from typing import Any

from pomelo.agents.claude.hooks import Hook
from pomelo.core.errors import Invalid

Schema = dict[str, Any]
_BOOLEANS = {"yes": True, "no": False, "true": True, "false": False}


def request(hook: Hook) -> dict[str, Any]:
    """The `tool_input` of its request, with a question for each field of the form."""
    schema = hook.requested_schema or {}
    questions = [_question(name, field, schema) for name, field in schema.get("properties", {}).items()]
    asked = {"server": hook.mcp_server_name, "message": hook.message, "schema": schema, "questions": questions}
    if hook.url:
        asked["url"] = hook.url
    return asked


def accepted(schema: Schema, answers: list[str]) -> dict[str, Any]:
    """The hook's answer for a filled form. An empty answer leaves its field at the default, or out."""
    content = {}
    for (name, field), answer in zip(schema.get("properties", {}).items(), answers, strict=True):
        if answer:
            content[name] = _value(name, field, answer)
        elif "default" in field:
            content[name] = field["default"]
        elif name in schema.get("required", []):
            raise Invalid(f"the MCP server requires an answer for {name}")
    return _output(action="accept", content=content)


def declined() -> dict[str, Any]:
    return _output(action="decline")


def _output(**fields: Any) -> dict[str, Any]:
    return {"hookSpecificOutput": {"hookEventName": "Elicitation", **fields}}


def _question(name: str, field: Schema, schema: Schema) -> dict[str, Any]:
    text = ": ".join(filter(None, [field.get("title") or name, field.get("description")]))
    if name not in schema.get("required", []):
        text += " (optional)"
    labels = ["yes", "no"] if field.get("type") == "boolean" else list(_choices(field))
    options = [{"label": label} for label in labels]
    return {"question": text, "header": name, "options": options, "multiSelect": field.get("type") == "array"}


def _choices(field: Schema) -> dict[str, Any]:
    """The values that the field allows, by label. Empty if it allows any."""
    field = field.get("items", field)
    if "enum" in field:
        return dict(zip(map(str, field.get("enumNames", field["enum"])), field["enum"], strict=False))
    titled = field.get("oneOf") or field.get("anyOf") or []
    return {str(choice.get("title", choice["const"])): choice["const"] for choice in titled}


def _value(name: str, field: Schema, answer: str) -> Any:
    kind, choices = field.get("type"), _choices(field)
    if kind == "array":
        parts = [answer] if answer in choices else answer.split(",")
        return [_value(name, field.get("items", {}), part.strip()) for part in parts]
    if choices:
        for label, value in choices.items():
            if answer in (label, str(value)):
                return value
        raise Invalid(f"{name} is one of {', '.join(choices)}, not {answer!r}")
    if kind == "boolean":
        if answer.lower() not in _BOOLEANS:
            raise Invalid(f"{name} is yes or no, not {answer!r}")
        return _BOOLEANS[answer.lower()]
    if kind in ("integer", "number"):
        return _number(name, field, answer)
    if not field.get("minLength", 0) <= len(answer) <= field.get("maxLength", math.inf):
        raise Invalid(f"{name} has {field.get('minLength', 0)} to {field.get('maxLength', 'any number of')} characters")
    return answer


def _number(name: str, field: Schema, answer: str) -> float:
    try:
        number = int(answer) if field["type"] == "integer" else float(answer)
    except ValueError:
        raise Invalid(f"{name} is of the type {field['type']}, which {answer!r} is not") from None
    least, most = field.get("minimum", -math.inf), field.get("maximum", math.inf)
    if not least <= number <= most or abs(number) == math.inf:
        raise Invalid(f"{name} is between {least} and {most}, not {answer}")
    return number
