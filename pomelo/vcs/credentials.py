"""Telling the secrets in a file such as `.env` from its plain settings, which any other file may repeat."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from pomelo.core import secret_patterns

_SETTING = re.compile(
    rb"""(?<![\w.-])(?P<name>[\w.-]+)["']?(?:[ \t]*[:=]>?|(?<=\spassword)[ ])[ \t]*"""
    rb"""(?=(?P<value>"[^"\n]{1,500}"|'[^'\n]{1,500}'|[^\s"']{1,500}))"""
)
_HARMLESS_VALUE = re.compile(
    rb"(?i:true|false|none|null)|\d{1,5}|[.~]*/[\w./-]*"  # a switch, a small number, a path
    rb"|\$[{(].*|\$[A-Z_]+|<.*>|[A-Za-z_.:]+[(\[]([A-Z_]*[)\]])?|process\.env\..*"  # it comes from elsewhere
    rb"|(?i:password|secret|change[-_]?me|your[-_][a-z_-]+)"  # a placeholder
    rb"|https?://[\w.:-]+(/[a-z_.-]*\d?)*"  # a page's address
)
_LONG_WORD = re.compile(rb"[A-Za-z0-9]{16,}")
# A JSON Web Token's header names the algorithm, so most tokens share it.
_JWT_HEADER = re.compile(rb"\beyJ[\w-]{1,500}(?=\.eyJ)")
# A comment whose colon is not that of a setting, as in "# Make a key: openssl rand".
_COMMENT_WITH_COLON = re.compile(rb"^([ \t]*#[^:\n]*):(?= [A-Za-z]{1,11} \w)", re.MULTILINE)


@dataclass(frozen=True)
class Secret:
    """A value that must not be committed."""

    value: bytes
    after_name: bytes = b""  # a value that could be an ordinary word, such as `postgres`, counts only after this name

    def line_in(self, content: bytes) -> int | None:
        """Return the number of the first line of `content` that holds the secret."""
        if self.value not in content:
            return None
        pattern = re.escape(self.value)
        if self.after_name:
            pattern = rb"%s\W{1,6}%s(?!\w)" % (re.escape(self.after_name), pattern)
        found = re.search(pattern, content)
        if not found:
            return None
        return content.count(b"\n", 0, found.end()) + 1


def find(file_name: bytes, content: bytes) -> set[Secret]:
    """Return a file's secrets: values whose name says so, passwords in URLs, and whatever looks generated."""
    found = set()
    for word in _LONG_WORD.findall(_JWT_HEADER.sub(b"", content)):
        if _looks_generated(word):
            found.add(Secret(word))
    for name, value in _settings(file_name, _COMMENT_WITH_COLON.sub(rb"\1", content)):
        if not secret_patterns.is_secret_setting(name.decode(errors="replace")) or _is_harmless(value):
            continue
        if _is_distinctive(value):
            found.add(Secret(value))
        else:
            found.add(Secret(value, after_name=name))
    for user, password in secret_patterns.URL_USER_AND_PASSWORD.findall(content):
        if _is_harmless(password):
            continue
        if _is_distinctive(password):
            found.add(Secret(password))
        else:
            found.add(Secret(b"%s:%s@" % (user, password)))
    return found


def _settings(file_name: bytes, content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each name and value. A file of one line, such as password.txt, is also the value of its own name."""
    for name, value in _SETTING.findall(content):
        yield name, value.rstrip(b",;").strip(b"\"'")
    if b"\n" not in content.strip():
        yield file_name, content.strip()


def _is_harmless(value: bytes) -> bool:
    return len(value) < 4 or bool(_HARMLESS_VALUE.fullmatch(value))


def _looks_generated(word: bytes) -> bool:
    """Return whether a long word looks random. A name has one number at most, as Oauth2AuthenticationProvider does."""
    if len(re.findall(rb"\d+", word)) >= 2:
        return True
    return len(word) >= 32 and not word.isalpha() and not word.isdigit()


def _is_distinctive(value: bytes) -> bool:
    """Return whether the value is unlikely to appear in another file by chance."""
    if len(value) >= 12:
        return True
    has_digit = bool(re.search(rb"\d", value))
    return len(value) >= 6 and has_digit and not value.isdigit()
