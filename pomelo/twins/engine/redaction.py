"""Keeps tokens and keys out of artifacts."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

MASK = re.compile(r"\[REDACTED(?::\d+)?\]")
_SHAPES = (
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)",
    r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,}",
    r"sk-[\w-]{20,}",
    r"[sr]k_(?:test|live)_\w{4,}",
    r"whsec_\w{16,}",
    r"gh[pousr]_\w{16,}",
    r"github_pat_\w{16,}",
    r"xox[a-z]-[\w-]{8,}",
    r"AKIA[0-9A-Z]{16}",
    r"AIza[\w-]{30,}",
    r"pome_twin_[0-9a-f]{40}",
)
_SECRET = re.compile(rf"(?<![A-Za-z0-9])(?:{'|'.join(_SHAPES)})", re.ASCII)
_SECRET_KEYS = ("authorization", "token", "secret", "password", "client_secret", "api_key", "cvc")
# Searching for these in a whole document is far quicker than matching each of its strings.
_SIGNS = (
    b"-----BEGIN",
    b"eyJ",
    b"sk-",
    b"k_test_",
    b"k_live_",
    b"whsec_",
    b"github_pat_",
    b"xox",
    b"AKIA",
    b"AIza",
    b"pome_twin_",
    b"ghp_",
    b"gho_",
    b"ghu_",
    b"ghs_",
    b"ghr_",
    *(f'"{key}":'.encode() for key in _SECRET_KEYS),
)
MIN_SECRET_LENGTH = 8


def secrets_in(text: str) -> list[str]:
    """Return the parts of `text` that are shaped like a key or a token."""
    return _SECRET.findall(text)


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
        return _SECRET.sub(lambda found: self._mask(found[0]), text)

    def document(self, value: Any) -> Any:
        """Return a JSON value with its secrets masked. It is the same object if it has none."""
        text = msgspec.json.encode(value)
        if value and any(sign in text for sign in self._signs):
            return self._walk(value)
        return value

    def _walk(self, value: Any, key: str = "") -> Any:
        if isinstance(value, str):
            if value and key in _SECRET_KEYS:
                return self._mask(value)
            return self.text(value)
        if isinstance(value, dict):
            return {self.text(name): self._walk(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self._walk(item) for item in value]
        return value

    def _mask(self, secret: str) -> str:
        return self.masks.setdefault(secret, f"[REDACTED:{len(self.masks) + 1}]")
