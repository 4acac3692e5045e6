"""Finds the target of a method and path."""

from collections.abc import Container
from typing import Generic, TypeVar
from urllib.parse import unquote

T = TypeVar("T")

# The kinds of slot: digits, any one segment, and one or more segments.
_NUMBER = "{#}"
_WORD = "{}"
_REST = "{*}"


class Router(Generic[T]):
    """A tree of path segments. `{name}` takes one segment, and `{name*}` one or more."""

    def __init__(self) -> None:
        self._literals: dict[str, Router[T]] = {}
        self._slots: dict[str, Router[T]] = {}
        self._targets: dict[str, tuple[T, list[str]]] = {}

    def add(self, method: str, template: str, target: T, numbers: Container[str]) -> None:
        """Add a route.

        Slots in `numbers` take only digits, so `issues/events` is not read as an issue.
        """
        node = self
        names = []
        for part in segments(template):
            if part.startswith("{"):
                name = part.strip("{*}")
                names.append(name)
                if part.endswith("*}"):
                    kind = _REST
                elif name in numbers:
                    kind = _NUMBER
                else:
                    kind = _WORD
                node = node._slots.setdefault(kind, Router())
            else:
                node = node._literals.setdefault(part, Router())
        node._targets[method] = (target, names)

    def find(self, method: str, path: str) -> tuple[T, dict[str, str]] | None:
        """Return the target and its slots' values. `*` in a path stands for any value of a slot."""
        return self._walk(method, [unquote(part) for part in segments(path)], [])

    def _walk(self, method: str, parts: list[str], values: list[str]) -> tuple[T, dict[str, str]] | None:
        if not parts:
            if method not in self._targets:
                return None
            target, names = self._targets[method]
            return target, dict(zip(names, values, strict=True))
        head, rest = parts[0], parts[1:]
        if head in self._literals:
            found = self._literals[head]._walk(method, rest, values)
            if found:
                return found
        may_be_number = head.isdecimal() or head == "*"
        kinds = (_NUMBER, _WORD) if may_be_number else (_WORD,)
        for kind in kinds:
            if kind in self._slots:
                found = self._slots[kind]._walk(method, rest, [*values, head])
                if found:
                    return found
        if _REST in self._slots:
            for end in range(1, len(parts) + 1):
                value = "/".join(parts[:end])
                found = self._slots[_REST]._walk(method, parts[end:], [*values, value])
                if found:
                    return found
        return None


def segments(path: str) -> list[str]:
    return [part for part in path.split("/") if part]
