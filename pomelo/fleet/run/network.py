"""Waiting out a set-up that fails because it cannot reach a server, such as a package registry."""

import re

from pomelo.core.errors import PomeloError
from pomelo.fleet.run import conditions, fresh_clones
from pomelo.fleet.run.results import HandBack
from pomelo.fleet.run.ticket_run import TicketRun
from pomelo.fleet.schedule import pauses

# A mistyped host looks just like an outage, so the wait has an end. These tries take half an hour or more.
MOST_TRIES = 64
LAST_LINES = 20  # what a command says earlier may be about a request that it then repeated with success
QUOTED_AROUND = 120  # characters on each side of the words that tell of the failure

_SIGNS = (
    # The name of the server cannot be looked up.
    r"could(?: not|n't) resolve (?:host|proxy)",
    r"temporary failure (?:in name resolution|resolving)",
    r"name or service not known",
    r"nodename nor servname provided",
    r"failed to lookup address",
    r"no such host",
    r"UnknownHostException",
    # The server cannot be reached, or stops answering.
    r"connection (?:refused|reset|timed out)",
    r"(?:failed|unable) to connect to",
    r"could(?: not|n't) connect to",
    r"failed to establish a new connection",
    r"network is unreachable",
    r"no route to host",
    r"(?:read|connect|operation) timed out",
    r"(?:i/o|TLS handshake) timeout",
    r"socket hang up",
    r"(?-i:E(?:AI_AGAIN|NOTFOUND|CONNREFUSED|CONNRESET|TIMEDOUT|NETUNREACH|HOSTUNREACH))",
    # The server says that it is in trouble, or busy.
    r"bad gateway",
    r"service (?:temporarily )?unavailable",
    r"gateway time-?out",
    r"too many requests",
    r"(?:HTTP(?: error)?|returned error:|status code:?|too many) (?:429|50[0234])",
    r"(?-i:E(?:429|50[0234]))",
)
_ANY_SIGN = re.compile(rf"\b(?:{'|'.join(_SIGNS)})\b", re.IGNORECASE)
_URL = re.compile(r"\b\w+://(?:[^/\s]*@)?(?P<host>[^/?#\s'\"]*)[^\s'\"]*")
_TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def sign_in(output: str) -> str | None:
    """Return the words near the end of a failed command's output that tell of a network failure, if it has any."""
    last_lines = output.strip().split("\n")[-LAST_LINES:]
    found = _ANY_SIGN.search("\n".join(last_lines))
    if found is None:
        return None
    return found[0]


def reason_for(output: str) -> str:
    """Return why a ticket waits. It quotes the last line about the network, in which a mistyped host can be seen.

    Commands such as `on_blocked` pass a reason on, so only the host of a URL is quoted, and none of its credentials.
    """
    reason = "the set-up cannot reach a server that it needs, and is tried again for half an hour or more"
    for line in reversed(output.splitlines()):
        plain = _URL.sub(r"\g<host>", _TERMINAL_CODE.sub("", line))
        found = _ANY_SIGN.search(plain)
        if found:
            quoted = plain[max(0, found.start() - QUOTED_AROUND) : found.end() + QUOTED_AROUND]
            return f"{reason}: {quoted.strip()}"
    return reason


def after_failed_setup(run: TicketRun, output: str) -> HandBack | None:
    """Return how the ticket waits, if the step `setup` failed for the network.

    The work of an agent may name a wrong server. Waiting for that would hold up the whole batch, so a ticket that
    starts from such work waits only if its base cannot be set up either.
    """
    if sign_in(output) and _may_start_from_agents_work(run) and _base_can_be_set_up(run):
        return None
    return wait_if_to_blame(run, output)


def wait_if_to_blame(run: TicketRun, output: str) -> HandBack | None:
    """Return how the ticket waits, if its set-up failed for the network and the batch has not waited too long."""
    if sign_in(output) is None:
        return None
    pause = pauses.every(run.store).get(pauses.of_node(run.batch, run.home.node))
    if pause and pause.level >= MOST_TRIES:
        return None
    run.machine.forget_infra_failures()
    return HandBack("network", reason_for(output))


def note_passed_setup(run: TicketRun) -> bool:
    """Let the batch go on if this ticket waited for the network. Return whether it did."""
    if run.ticket.blocked_on != "network":
        return False
    conditions.unblock(run)
    return True


def _may_start_from_agents_work(run: TicketRun) -> bool:
    """Return whether the ticket follows others, shares its branch with them, or goes on from a checkpoint."""
    return bool(run.spec.after or run.spec.workspace or run.git_state.checkpoint)


def _base_can_be_set_up(run: TicketRun) -> bool:
    try:
        return fresh_clones.try_setup(run, run.git_state.base) is None
    except (PomeloError, OSError):  # such as a set-up that waits for a server until its timeout
        return False
