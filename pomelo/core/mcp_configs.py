"""Checking the MCP servers that a caller adds to a session."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from pomelo.core import secret_patterns
from pomelo.core.errors import Invalid

# A short number, a boolean, a path, or a reference to a variable.
_HARMLESS_VALUE = re.compile(r"\d{0,6}|true|false|[.~]{0,2}/[\w./-]*|.*\$\{.*", re.IGNORECASE | re.DOTALL)
_NAME_AND_VALUE = re.compile(r"(?<![\w-])([\w-]+)(?:=|:(?!//) ?)([^&]+)")  # --token=x, ?key=x, Authorization: x


def check(config: dict[str, Any] | None) -> None:
    """Raise Invalid for an MCP config that has the wrong shape, or that would replace Pomelo's own server."""
    if config is None:
        return
    servers = config.get("mcpServers")
    if not isinstance(servers, dict):
        raise Invalid('the MCP config needs an "mcpServers" object')
    for name, server in servers.items():
        if not isinstance(server, dict) or not (server.get("command") or server.get("url")):
            raise Invalid(f'the MCP server {name[:60]!r} needs a "command" or a "url"')
    for name in servers:
        if name.lower() == "pom" or name.lower().startswith("pom__"):
            raise Invalid("the MCP config cannot define the server `pom`, which is Pomelo's own")


def refuse_credentials(config: Any) -> None:
    """Raise Invalid if MCP servers or settings seem to hold a credential. They would reach their node through Redis."""
    for name, value in _named_values(config):
        if secret_patterns.is_secret_option(name) and not _HARMLESS_VALUE.fullmatch(value):
            raise Invalid(
                f"the value of {name[:60]} would pass through Redis; "
                "set a variable on the workspace's node, and write ${ITS_NAME} here"
            )


def _named_values(config: Any) -> Iterator[tuple[str, str]]:
    """Yield each name and value that a URL, arguments, variables or headers give, at any depth of the config."""
    if not isinstance(config, dict):
        return
    for key, content in config.items():
        yield from _named_values(content)
        if key == "url":
            yield from _named_in_words([content])
        elif key == "args" and isinstance(content, list):
            yield from _named_in_words(content)
        elif key in ("env", "headers") and isinstance(content, dict):
            for name, value in content.items():
                if isinstance(value, str):
                    yield name, value
            yield from _named_in_words(list(content.values()))


def _named_in_words(values: list[Any]) -> Iterator[tuple[str, str]]:
    """Yield the names and values within each word, and each `--option` with the word that follows it."""
    words = [str(value) for value in values]
    for word, following in pairwise([*words, "-"]):
        yield from _NAME_AND_VALUE.findall(word)
        for password in secret_patterns.URL_PASSWORD_OR_TOKEN.findall(word):
            yield "a URL's password", password
        if re.fullmatch(r"--[\w-]+", word) and not following.startswith("-"):
            yield word, following
