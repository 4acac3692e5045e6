"""Keeps tokens and keys out of artifacts."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from pomelo.core.secret_patterns import SECRET_KEYS, TOKEN, TOKEN_SIGNS

MASK = re.compile(r"\[REDACTED(?::\d+)?\]")
# Searching for these in a whole document is far quicker than matching each of its strings.
_SIGNS = (*TOKEN_SIGNS, *(f'"{key}":'.encode() for key in SECRET_KEYS))
MIN_SECRET_LENGTH = 8


def secrets_in(text: str) -> list[str]:
    """Return the parts of `text` that are shaped like a key or a token."""
    return TOKEN.findall(text)


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Return `text` with `secrets`, and whatever is shaped like a key or a token, masked."""
    return Redactor(secrets).text(text)


class Redactor:
    """Gives each distinct secret its own numbered mask, so that equal values stay equal and no others."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._known = sorted({s for s in secrets if len(s) >= MIN_SECRET_LENGTH}, key=len, reverse=True)
        self._signs = (*_SIGNS, *(msgspec.json.encode(secret)[1:-1] for secret in self._known))
        self.masks: dict[str, str] = {}

    def text(self, text: str) -> str:
        for secret in self._known:
            if secret in text:
                text = text.replace(secret, self._mask(secret))
        return TOKEN.sub(lambda found: self._mask(found[0]), text)

    def document(self, value: Any) -> Any:
        """Return a JSON value with its secrets masked. It is the same object if it has none."""
        text = msgspec.json.encode(value)
        if value and any(sign in text for sign in self._signs):
            return self._walk(value)
        return value

    def _walk(self, value: Any, key: str = "") -> Any:
        if isinstance(value, str):
            if value and key in SECRET_KEYS:
                return self._mask(value)
            return self.text(value)
        if isinstance(value, dict):
            return {self.text(name): self._walk(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self._walk(item) for item in value]
        return value

    def _mask(self, secret: str) -> str:
        return self.masks.setdefault(secret, f"[REDACTED:{len(self.masks) + 1}]")
