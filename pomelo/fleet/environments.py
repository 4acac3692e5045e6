"""The submitter's environment, which a batch's tickets run in on the submitter's node.

Only the supervisor's memory holds the variables. A batch stores keyed digests of them, which are enough to tell
whether the node's own environment can stand in for one that a restart has lost.
"""

import hmac
import os
from collections.abc import Mapping

from pomelo.agents import registry
from pomelo.core import stack
from pomelo.core.errors import PomeloError
from pomelo.core.settings import Home
from pomelo.fleet.records import Batch, Environment
from pomelo.runner.command import child_environment

# These differ from one terminal to the next, and change nothing that a ticket does.
_OF_THE_TERMINAL = ("_", "PWD", "OLDPWD", "SHLVL", "COLUMNS", "LINES", "COLORTERM", "STY", "GPG_TTY")
_OF_THE_TERMINAL_PREFIXES = ("POM_", "TERM", "TMUX", "WINDOW", "ITERM_", "KITTY_", "XDG_SESSION_", "SSH_TTY", "SSH_C")


class EnvironmentLost(PomeloError):
    """The supervisor no longer has a batch's environment, and the node's own is a different one."""


def describe(home: Home, env: Mapping[str, str]) -> Environment:
    """Return the digests that a batch stores of these variables."""
    agent_cli = registry.default()
    variables = []
    account = []
    for name, value in sorted(child_environment(env).items()):
        if name in _OF_THE_TERMINAL or name.startswith(_OF_THE_TERMINAL_PREFIXES):
            continue
        digest = _digest(home, f"{name}={value}")
        variables.append(digest)
        if agent_cli.is_login_variable(name):
            account.append(digest)
    return Environment(variables=variables, account=_digest(home, " ".join(account)))


def load(home: Home, batch: Batch) -> dict[str, str]:
    """Return the variables for the batch's work on this node. Raise EnvironmentLost rather than give other ones."""
    vault = batch.vault_on(home.node)
    stashed = stack.fetch(home, vault).get("env")
    if stashed:
        return child_environment(stashed)
    if vault and batch.environment and not _covers(describe(home, os.environ), batch.environment):
        raise EnvironmentLost(
            f"the environment that the batch was submitted with was lost when the stack on {home.node} restarted"
        )
    return child_environment(os.environ)


def is_replaced(home: Home, batch: Batch) -> bool:
    """Return whether `load` gives the node's variables unchecked, as for a batch of format 1, which has no digests."""
    vault = batch.vault_on(home.node)
    return bool(vault) and batch.environment is None and not stack.fetch(home, vault).get("env")


def _covers(own: Environment, submitted: Environment) -> bool:
    """Return whether the node's own variables include all of the submitter's, and use the same account."""
    return own.account == submitted.account and set(submitted.variables) <= set(own.variables)


def _digest(home: Home, text: str) -> str:
    return hmac.new(home.token.encode(), text.encode(errors="surrogatepass"), "sha256").hexdigest()[:12]
