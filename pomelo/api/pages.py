"""The files of `web/`: served one by one, or folded into one page that needs no server."""

import base64
import hashlib
import json
import re
from functools import cache
from importlib.resources import files
from typing import Any

TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_IMPORT = re.compile(r'from "\./([\w.-]+)"')


@cache
def sources() -> dict[str, str]:
    folder = files("pomelo.api").joinpath("web")
    return {file.name: file.read_text("utf-8") for file in folder.iterdir() if file.name.rpartition(".")[2] in TYPES}


def headers(page: str = "") -> dict[str, str]:
    """No script runs but our files and the page's own, and no other site can frame the buttons."""
    policy = (
        f"default-src 'none'; script-src 'self' {_hashes(page, 'script')}; style-src 'self' {_hashes(page, 'style')}; "
        "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return {
        "Content-Security-Policy": policy,
        "Cache-Control": "no-store",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }


@cache
def index() -> str:
    """Names every module, so that the browser fetches them all at once."""
    preloads = "".join(f'<link rel="modulepreload" href="app/{name}">' for name in _modules("main.js"))
    return sources()["index.html"].replace("<!--modules-->", preloads)


@cache
def sign_in() -> str:
    """It is shown to browsers that may load nothing else."""
    return _inlined(sources()["sign-in.html"])


def report(data: Any) -> str:
    """A scenario batch's page as one file."""
    imports = {name: _data_url(name, _IMPORT.sub(r'from "\1"', sources()[name])) for name in _modules("report.js")}
    page = _inlined(sources()["report.html"]).replace("/*imports*/", json.dumps({"imports": imports}))
    return page.replace("/*data*/", json.dumps(data).replace("<", "\\u003c"))


def _modules(entry: str) -> list[str]:
    found = [entry]
    for name in found:
        found += [imported for imported in _IMPORT.findall(sources()[name]) if imported not in found]
    return found


def _inlined(page: str) -> str:
    page = re.sub(
        r'<link rel="stylesheet" href="app/(.+?)">', lambda link: f"<style>{sources()[link[1]]}</style>", page
    )
    return page.replace("app/icon.svg", _data_url("icon.svg", sources()["icon.svg"]))


def _data_url(name: str, text: str) -> str:
    return f"data:{TYPES[name.rpartition('.')[2]]};charset=utf-8;base64,{base64.b64encode(text.encode()).decode()}"


def _hashes(page: str, tag: str) -> str:
    digests = (hashlib.sha256(text.encode()).digest() for text in re.findall(f"<{tag}>(.*?)</{tag}>", page, re.DOTALL))
    return " ".join(f"'sha256-{base64.b64encode(digest).decode()}'" for digest in digests)
