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
_STYLE_SHEET = re.compile(r'<link rel="stylesheet" href="app/(.+?)">')


@cache
def sources() -> dict[str, str]:
    """Return the text of each of the app's files, by its name."""
    folder = files("pomelo.api").joinpath("web")
    return {file.name: file.read_text("utf-8") for file in folder.iterdir() if _extension(file.name) in TYPES}


def media_type(name: str) -> str:
    """Return the media type of one of the `sources`."""
    return TYPES[_extension(name)]


def headers(page: str = "") -> dict[str, str]:
    """Return a response's headers. They let no script run but our files and the page's own, and forbid framing."""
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
    """Return the app's page. It names every module, so that the browser fetches them all at once."""
    preloads = "".join(f'<link rel="modulepreload" href="app/{name}">' for name in _modules("main.js"))
    return sources()["index.html"].replace("<!--modules-->", preloads)


@cache
def sign_in() -> str:
    """Return the sign-in page as one file, since it is shown to browsers that may load nothing else."""
    return _inlined(sources()["sign-in.html"])


def report(data: Any) -> str:
    """Return a scenario batch's page as one file."""
    imports = {}
    for name in _modules("report.js"):
        source = _IMPORT.sub(r'from "\1"', sources()[name])  # a data URL has no folder for a relative import
        imports[name] = _data_url(name, source)
    page = _inlined(sources()["report.html"]).replace("/*imports*/", json.dumps({"imports": imports}))
    return page.replace("/*data*/", json.dumps(data).replace("<", "\\u003c"))


def _extension(name: str) -> str:
    return name.rpartition(".")[2]


def _modules(entry: str) -> list[str]:
    """Return a module and all that it imports, directly or not."""
    found = [entry]
    for name in found:
        found += [imported for imported in _IMPORT.findall(sources()[name]) if imported not in found]
    return found


def _inlined(page: str) -> str:
    """Return the page with its style sheets and its icon inside it."""
    page = _STYLE_SHEET.sub(lambda link: f"<style>{sources()[link[1]]}</style>", page)
    return page.replace("app/icon.svg", _data_url("icon.svg", sources()["icon.svg"]))


def _data_url(name: str, text: str) -> str:
    encoded = base64.b64encode(text.encode()).decode()
    return f"data:{media_type(name)};charset=utf-8;base64,{encoded}"


def _hashes(page: str, tag: str) -> str:
    """Return the sources of a Content-Security-Policy that allow the page's own elements with that tag."""
    allowed = []
    for text in re.findall(f"<{tag}>(.*?)</{tag}>", page, re.DOTALL):
        digest = hashlib.sha256(text.encode()).digest()
        allowed.append(f"'sha256-{base64.b64encode(digest).decode()}'")
    return " ".join(allowed)
