"""Which of the caller's variables reach an agent, and keeping their secrets out of what is stored."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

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
_HOSTED = re.compile(r"POM_CLAUDE|(CLAUDE|ANTHROPIC)_\w+")
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH", re.IGNORECASE)
_KEY_LIKE = re.compile(r"(?!/)(.{16,}|(?=.*\d).{10,})", re.DOTALL)  # masking plain words would garble the record
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")


def asked_for(options: Iterable[str], environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that `--env NAME[=VALUE]` and POME_AGENT_ENV_ALLOWLIST name."""
    listed = environ.get("POME_AGENT_ENV_ALLOWLIST", "").replace(",", " ").split()
    given: dict[str, str] = {}
    for option in options:
        name, equals, value = option.partition("=")
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise Invalid("--env takes NAME or NAME=VALUE")
        if not equals and name not in environ:
            raise Invalid(f"--env {name}: that variable is not set")
        if not equals:
            value = environ[name]
        if given.setdefault(name, value) != value:
            raise Invalid(f"--env {name} was given two values that differ")
    return {name: environ[name] for name in listed if name in environ} | given


@dataclass(repr=False)
class Variables:
    """What a batch needs of an environment. These are secret, and are held only in memory."""

    agent: dict[str, str] = field(default_factory=dict)
    judge: dict[str, str] = field(default_factory=dict)

    @classmethod
    def pick(cls, environ: Mapping[str, str], extra: Mapping[str, str], hosted: bool = False) -> "Variables":
        """`hosted` also lets Claude Code's own settings through."""
        kinds = [_SYSTEM, _MODEL_ACCESS, *[_HOSTED] * hosted]
        allowed = {name: value for name, value in environ.items() if any(k.fullmatch(name) for k in kinds)}
        picked = cls({**allowed, **extra}, {name: environ[name] for name in judge.VARIABLES if name in environ})
        for name, value in (picked.agent | picked.judge).items():
            if not is_text(value):
                raise Invalid(f"the variable {name} is not valid UTF-8; correct or unset it")
        return picked

    def secrets(self) -> set[str]:
        """The values to mask in what is stored."""
        found = set()
        for name, value in (*self.agent.items(), *self.judge.items()):
            found.update(_URL_PASSWORD.findall(value))
            known = name in judge.VARIABLES or any(k.fullmatch(name) for k in (_SYSTEM, _MODEL_ACCESS, _HOSTED))
            if _SECRET_NAME.search(name) or (not known and _KEY_LIKE.fullmatch(value)):
                found.add(value.strip())
        return found
