"""Finds the target of a method and path."""

from collections.abc import Container
from typing import Generic, TypeVar
from urllib.parse import unquote

T = TypeVar("T")

_NUMBER, _WORD, _REST = "{#}", "{}", "{*}"


class Router(Generic[T]):
    """A tree of path segments. `{name}` takes one segment, and `{name*}` one or more."""

    def __init__(self) -> None:
        self._literals: dict[str, Router[T]] = {}
        self._slots: dict[str, Router[T]] = {}
        self._targets: dict[str, tuple[T, list[str]]] = {}

    def add(self, method: str, template: str, target: T, numbers: Container[str]) -> None:
        """Slots named in `numbers` take digits only, so that `issues/events` is not read as an issue."""
        node, names = self, []
        for part in segments(template):
            if part.startswith("{"):
                names.append(part.strip("{*}"))
                kind = _REST if part.endswith("*}") else _NUMBER if names[-1] in numbers else _WORD
                node = node._slots.setdefault(kind, Router())
            else:
                node = node._literals.setdefault(part, Router())
        node._targets[method] = (target, names)

    def find(self, method: str, path: str) -> tuple[T, dict[str, str]] | None:
        """The target and its slots' values. `*` in a path stands for any value of a slot."""
        return self._walk(method, [unquote(part) for part in segments(path)], [])

    def _walk(self, method: str, parts: list[str], values: list[str]) -> tuple[T, dict[str, str]] | None:
        if not parts:
            if method not in self._targets:
                return None
            target, names = self._targets[method]
            return target, dict(zip(names, values, strict=True))
        head, rest = parts[0], parts[1:]
        if head in self._literals and (found := self._literals[head]._walk(method, rest, values)):
            return found
        for kind in (_NUMBER, _WORD) if head.isdecimal() or head == "*" else (_WORD,):
            if kind in self._slots and (found := self._slots[kind]._walk(method, rest, [*values, head])):
                return found
        if _REST in self._slots:
            for end in range(1, len(parts) + 1):
                if found := self._slots[_REST]._walk(method, parts[end:], [*values, "/".join(parts[:end])]):
                    return found
        return None


def segments(path: str) -> list[str]:
    return [part for part in path.split("/") if part]
