"""The MCP servers that a caller adds to a session."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from pomelo.core.errors import Invalid

_CREDENTIAL = re.compile(r"key|token|secret|passw|credential|authorization|cookie", re.IGNORECASE)
_ABOUT_ONE = re.compile(r"(file|path|dir|env|name|id|url|type|project.key|tokenizer|keyspace)$", re.IGNORECASE)
_NO_SECRET = re.compile(r"\d{0,6}|true|false|[.~]{0,2}/[\w./-]*|.*\$\{.*", re.IGNORECASE | re.DOTALL)
_IN_WORD = re.compile(r"(?<![\w-])([\w-]+)(?:=|:(?!//) ?)([^&]+)")  # --token=x, ?key=x, Authorization: x
_IN_URL = re.compile(r"(?:://[^/:@\s]*:|https?://)([^/@\s]+)@")


def check(config: dict[str, Any] | None) -> None:
    if config is None:
        return
    if not isinstance(config.get("mcpServers"), dict):
        raise Invalid('the MCP config needs an "mcpServers" object')
    for name, server in config["mcpServers"].items():
        if not isinstance(server, dict) or not (server.get("command") or server.get("url")):
            raise Invalid(f'the MCP server {name[:60]!r} needs a "command" or a "url"')
    if any(name.lower() == "pom" or name.lower().startswith("pom__") for name in config["mcpServers"]):
        raise Invalid("the MCP config cannot define the server `pom`, which is Pomelo's own")


def refuse_credentials(config: Any) -> None:
    """For MCP servers or settings that reach their node through Redis, which must hold no credential."""
    for name, value in _named_values(config):
        if _CREDENTIAL.search(name) and not _ABOUT_ONE.search(name) and not _NO_SECRET.fullmatch(value):
            raise Invalid(
                f"the value of {name[:60]} would pass through Redis; "
                "set a variable on the workspace's node, and write ${ITS_NAME} here"
            )


def _named_values(config: Any) -> Iterator[tuple[str, str]]:
    for part, fields in config.items() if isinstance(config, dict) else ():
        yield from _named_values(fields)
        words = [fields] if part == "url" else fields if part == "args" and isinstance(fields, list) else []
        if part in ("env", "headers") and isinstance(fields, dict):
            yield from ((name, value) for name, value in fields.items() if isinstance(value, str))
            words = list(fields.values())
        for word, following in pairwise([*map(str, words), "-"]):
            yield from _IN_WORD.findall(word)
            yield from (("a URL's password", password) for password in _IN_URL.findall(word))
            if re.fullmatch(r"--[\w-]+", word) and not following.startswith("-"):
                yield word, following
