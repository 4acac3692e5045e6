"""What a browser holds in place of the node's token: tokens that are signed with it and expire.

A browser sends its cookies to every port of a host, and so to any server that an agent starts there. The only
cookie is therefore the `files` token, which opens the app's static files and nothing else.
"""

import hmac
import secrets
import time
from typing import Literal

from pomelo.core.settings import Home

Kind = Literal["link", "app", "files", "flower"]
LIFETIMES_S: dict[Kind, int] = {"link": 300, "app": 7 * 86400, "files": 7 * 86400, "flower": 7 * 86400}


def issue(home: Home, kind: Kind) -> str:
    """Return a new browser token of that kind: its expiry, a nonce and a signature, with dots between them."""
    expiry = int(time.time()) + LIFETIMES_S[kind]
    claim = f"{expiry}.{secrets.token_hex(8)}"
    return f"{claim}.{_signature(home, kind, claim)}"


def is_valid(home: Home, kind: Kind, given: str) -> bool:
    """Return whether `given` is a browser token of that kind that this node issued and that has not expired."""
    claim, _, signature = given.rpartition(".")
    if not _same(signature, _signature(home, kind, claim)):
        return False
    expiry = int(claim.partition(".")[0])
    return expiry > time.time()


def is_token(home: Home, given: str) -> bool:
    """Return whether `given` is the node's own token."""
    return _same(given, home.token)


def nonce(valid: str) -> str:
    """Return the part of a valid browser token that tells it from others and is no secret."""
    return valid.split(".")[1]


def cookie_name(home: Home) -> str:
    """Return the name of the `files` cookie, which differs between two stacks on one machine."""
    return f"pom-{_signature(home, 'files', 'name')[:8]}"


def _signature(home: Home, kind: Kind, claim: str) -> str:
    return hmac.new(home.token.encode(), f"{kind}.{claim}".encode(), "sha256").hexdigest()[:32]


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(), wanted.encode())
