"""Which of the caller's variables reach an agent, and keeping their secrets out of what is stored."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from pomelo.agents import registry
from pomelo.core import secret_patterns
from pomelo.core.errors import Invalid
from pomelo.scenarios import judge
from pomelo.scenarios.typos import is_text

_SYSTEM = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|TERM|TZ|LANG|LANGUAGE|LC_\w+|TMPDIR|TMP|TEMP|VIRTUAL_ENV"
    r"|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|REQUESTS_CA_BUNDLE|(?i:(https?|no)_proxy)"
)
_MODEL_ACCESS = re.compile(
    r"ANTHROPIC_(API_KEY|AUTH_TOKEN|BASE_URL)|CLAUDE_CODE_OAUTH_TOKEN|OPENAI_(API_KEY|BASE_URL)"
    r"|(OPENROUTER|GOOGLE|GOOGLE_GENERATIVE_AI|GEMINI|AI_GATEWAY)_API_KEY"
)
# A value that is long, or has a digit, and is no path. Masking plain words would garble the record.
_KEY_LIKE = re.compile(r"(?!/)(.{16,}|(?=.*\d).{10,})", re.DOTALL)


def asked_for(options: Iterable[str], environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that `--env NAME[=VALUE]` and POME_AGENT_ENV_ALLOWLIST name."""
    given: dict[str, str] = {}
    for option in options:
        name, equals, value = option.partition("=")
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise Invalid("--env takes NAME or NAME=VALUE")
        if not equals:
            if name not in environ:
                raise Invalid(f"--env {name}: that variable is not set")
            value = environ[name]
        if name in given and given[name] != value:
            raise Invalid(f"--env {name} was given two values that differ")
        given[name] = value
    allowlist = environ.get("POME_AGENT_ENV_ALLOWLIST", "").replace(",", " ").split()
    return _subset(environ, allowlist) | given


@dataclass(repr=False)
class Variables:
    """What a batch needs of an environment. These are secret, and are held only in memory."""

    agent: dict[str, str] = field(default_factory=dict)
    judge: dict[str, str] = field(default_factory=dict)

    @classmethod
    def pick(cls, environ: Mapping[str, str], extra: Mapping[str, str], hosted: bool = False) -> "Variables":
        """Take the variables that every agent gets, and add `extra`. A `hosted` agent gets its CLI's settings too."""
        allowed = [name for name in environ if _is_standard(name) or (hosted and _is_cli_setting(name))]
        picked = cls(
            agent={**_subset(environ, allowed), **extra},
            judge=_subset(environ, judge.VARIABLES),
        )
        for name, value in (picked.agent | picked.judge).items():
            if not is_text(value):
                raise Invalid(f"the variable {name} is not valid UTF-8; correct or unset it")
        return picked

    def secrets(self) -> set[str]:
        """Return the values to mask in what is stored."""
        found = set()
        for name, value in (*self.agent.items(), *self.judge.items()):
            found.update(secret_patterns.URL_PASSWORD.findall(value))
            if _is_secret(name, value):
                found.add(value.strip())
        return found


def _is_secret(name: str, value: str) -> bool:
    """Return whether the variable is named as a secret, or is unknown and has a value like a key."""
    if secret_patterns.is_secret_variable(name):
        return True
    if name in judge.VARIABLES or _is_standard(name) or _is_cli_setting(name):
        return False
    return bool(_KEY_LIKE.fullmatch(value))


def _is_standard(name: str) -> bool:
    return bool(_SYSTEM.fullmatch(name) or _MODEL_ACCESS.fullmatch(name))


def _is_cli_setting(name: str) -> bool:
    return registry.default().is_setting_variable(name)


def _subset(environ: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    return {name: environ[name] for name in names if name in environ}
