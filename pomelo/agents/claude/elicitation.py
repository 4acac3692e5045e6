"""An MCP server's request for input: its form as questions, and the answers as the form's values."""

import math
from typing import Any

from pomelo.agents.claude import hooks
from pomelo.agents.claude.hooks import Hook
from pomelo.core.errors import Invalid

Schema = dict[str, Any]
_BOOLEANS = {"yes": True, "no": False, "true": True, "false": False}


def request(hook: Hook) -> dict[str, Any]:
    """Return the `tool_input` of the hook's request, with a question for each field of the form."""
    schema = hook.requested_schema or {}
    fields = schema.get("properties", {})
    asked = {
        "server": hook.mcp_server_name,
        "message": hook.message,
        "schema": schema,
        "questions": [_question(name, field, schema) for name, field in fields.items()],
    }
    if hook.url:
        asked["url"] = hook.url
    return asked


def accepted(schema: Schema, answers: list[str]) -> dict[str, Any]:
    """Return the hook's answer for a filled form.

    An empty answer leaves its field at the default, or out.
    """
    content = {}
    for (name, field), answer in zip(schema.get("properties", {}).items(), answers, strict=True):
        if answer:
            content[name] = _value(name, field, answer)
        elif "default" in field:
            content[name] = field["default"]
        elif name in schema.get("required", []):
            raise Invalid(f"the MCP server requires an answer for {name}")
    return hooks.with_output({}, "Elicitation", action="accept", content=content)


def declined() -> dict[str, Any]:
    return hooks.with_output({}, "Elicitation", action="decline")


def _question(name: str, field: Schema, schema: Schema) -> dict[str, Any]:
    text = field.get("title") or name
    if field.get("description"):
        text += f": {field['description']}"
    if name not in schema.get("required", []):
        text += " (optional)"
    labels = list(_choices(field))
    if field.get("type") == "boolean":
        labels = ["yes", "no"]
    return {
        "question": text,
        "header": name,
        "options": [{"label": label} for label in labels],
        "multiSelect": field.get("type") == "array",
    }


def _choices(field: Schema) -> dict[str, Any]:
    """Return the values that the field allows, by label. There are none if it allows any."""
    field = field.get("items", field)
    if "enum" in field:
        labels = [str(label) for label in field.get("enumNames", field["enum"])]
        return dict(zip(labels, field["enum"], strict=False))
    titled = field.get("oneOf") or field.get("anyOf") or []
    return {str(choice.get("title", choice["const"])): choice["const"] for choice in titled}


def _value(name: str, field: Schema, answer: str) -> Any:
    """Return an answer as a value of the field's type, or raise Invalid."""
    kind = field.get("type")
    choices = _choices(field)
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
    shortest = field.get("minLength", 0)
    if not shortest <= len(answer) <= field.get("maxLength", math.inf):
        longest = field.get("maxLength", "any number of")
        raise Invalid(f"{name} has {shortest} to {longest} characters")
    return answer


def _number(name: str, field: Schema, answer: str) -> float:
    kind = field["type"]
    try:
        number = int(answer) if kind == "integer" else float(answer)
    except ValueError:
        raise Invalid(f"{name} is of the type {kind}, which {answer!r} is not") from None
    least = field.get("minimum", -math.inf)
    most = field.get("maximum", math.inf)
    if not least <= number <= most or abs(number) == math.inf:
        raise Invalid(f"{name} is between {least} and {most}, not {answer}")
    return number
