"""The base of every seed's models: forgiving about how a field is typed, strict about what it is."""

import re
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from pomelo.core.hints import did_you_mean

T = TypeVar("T")

# A list in a seed. Validation stops at its first bad item: an error for each of millions would
# take gigabytes.
Many = Annotated[tuple[T, ...], Field(fail_fast=True)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


def on_text(convert: Callable[[str], Any]) -> BeforeValidator:
    """Return a validator that converts a string, and leaves any other value for the field to check."""

    def validate(value: Any) -> Any:
        if isinstance(value, str):
            return convert(value)
        return value

    return BeforeValidator(validate)


Lower = on_text(lambda text: text.strip().lower())
Upper = on_text(lambda text: text.strip().upper())


class SeedError(Exception):
    """A seed contradicts itself at `path`, such as `channels[0].members`."""

    def __init__(self, path: str, message: str) -> None:
        super().__init__(f"{path}: {message}")


class SeedModel(BaseModel):
    """`pullRequests` is read as `pull_requests` and null as left out. An unknown field is an error."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        spellings = _spellings(cls)
        fields = {}
        for key, value in data.items():
            name = spellings.get(key) or spellings.get(squash(key))
            if name is None:
                hint = did_you_mean(key, cls.model_fields) or f"; the fields are {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown field `{key}`{hint}")
            if name in fields:
                raise ValueError(f"`{name}` is given twice")
            if value is not None:
                fields[name] = value
        return fields


def squash(key: str) -> str:
    """Return a key in the form that `pullRequests` and `pull_requests` share."""
    return re.sub(r"[\s_-]", "", key).lower()


@cache
def _spellings(model: type[BaseModel]) -> dict[str, str]:
    return {spelling: name for name in model.model_fields for spelling in (name, squash(name))}
