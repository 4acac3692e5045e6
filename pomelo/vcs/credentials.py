"""Telling the secrets in a file such as `.env` from its plain settings, which any other file may repeat."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_SETTING = re.compile(
    rb"""(?<![\w.-])(?P<name>[\w.-]+)["']?(?:[ \t]*[:=]>?|(?<=\spassword)[ ])[ \t]*"""
    rb"""(?=(?P<value>"[^"\n]{1,500}"|'[^'\n]{1,500}'|[^\s"']{1,500}))"""
)
_IN_URL = re.compile(rb"://([^\s:/@]*):([^\s/]+)@")
_WORD = re.compile(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_WORD = re.compile(rb".*(pass(word|wd|phrase)?|pwd?|secret|token|key|credentials?|salt)", re.IGNORECASE)
# As the last word of a name, these make the setting one about a secret: TOKEN_URL, KEY_FILE.
_ABOUT = re.compile(
    rb"ur[li]|endpoint|host|path|file|dir|name|id|type|alg(orithm)?|header|prefix|ttl|expir(y|es|ation)|lifetime|in"
    rb"|issuer|audience|scopes?|domain|region|provider|backend|driver|store|hasher|mode|method|version|timeout",
    re.IGNORECASE,
)
_NO_VALUE = re.compile(
    rb"(?i:true|false|none|null)|\d{1,5}|[.~]*/[\w./-]*"  # a switch, a small number, a path
    rb"|\$[{(].*|\$[A-Z_]+|<.*>|[A-Za-z_.:]+[(\[]([A-Z_]*[)\]])?|process\.env\..*"  # it comes from elsewhere
    rb"|(?i:password|secret|change[-_]?me|your[-_][a-z_-]+)"  # a placeholder
    rb"|https?://[\w.:-]+(/[a-z_.-]*\d?)*"  # a page's address
)
_RUN = re.compile(rb"[A-Za-z0-9]{16,}")
_JWT_HEADER = re.compile(rb"\beyJ[\w-]{1,500}(?=\.eyJ)")  # it names the algorithm, so most tokens share it
_PROSE = re.compile(rb"^([ \t]*#[^:\n]*):(?= [A-Za-z]{1,11} \w)", re.MULTILINE)  # as in "# Make a key: openssl rand"


@dataclass(frozen=True)
class Secret:
    value: bytes
    beside: bytes = b""  # a value that could be an ordinary word, such as `postgres`, counts only after this name

    def line_in(self, content: bytes) -> int | None:
        """The number of the first line that holds it."""
        if self.value not in content:
            return None
        pattern = re.escape(self.value)
        if self.beside:
            pattern = rb"%s\W{1,6}%s(?!\w)" % (re.escape(self.beside), pattern)
        found = re.search(pattern, content)
        return content.count(b"\n", 0, found.end()) + 1 if found else None


def find(file_name: bytes, content: bytes) -> set[Secret]:
    """Values whose name says so, passwords in URLs, and whatever looks generated, such as the lines of a key."""
    found = {Secret(run) for run in _RUN.findall(_JWT_HEADER.sub(b"", content)) if _is_generated(run)}
    for name, value in _named(file_name, _PROSE.sub(rb"\1", content)):
        if _is_value(value):
            found.add(Secret(value, b"" if _stands_out(value) else name))
    for user, password in _IN_URL.findall(content):
        if _is_value(password):
            found.add(Secret(password if _stands_out(password) else b"%s:%s@" % (user, password)))
    return found


def _named(file_name: bytes, content: bytes) -> Iterator[tuple[bytes, bytes]]:
    settings = [(name, value.rstrip(b",;").strip(b"\"'")) for name, value in _SETTING.findall(content)]
    if b"\n" not in content.strip():  # such as password.txt
        settings.append((file_name, content.strip()))
    for name, value in settings:
        words = _WORD.findall(name)
        if any(map(_SECRET_WORD.fullmatch, words)) and not _ABOUT.fullmatch(words[-1]):
            yield name, value


def _is_value(value: bytes) -> bool:
    return len(value) >= 4 and not _NO_VALUE.fullmatch(value)


def _is_generated(run: bytes) -> bool:
    """A name has one number at most, as Oauth2AuthenticationProvider does."""
    return len(re.findall(rb"\d+", run)) >= 2 or (len(run) >= 32 and not run.isalpha() and not run.isdigit())


def _stands_out(value: bytes) -> bool:
    return len(value) >= 12 or (len(value) >= 6 and bool(re.search(rb"\d", value)) and not value.isdigit())
