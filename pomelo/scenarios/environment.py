"""Which of the caller's variables reach an agent, and keeping their secrets out of what is stored."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from pomelo.core.errors import Invalid
from pomelo.scenarios import judge

REDACTED = "[REDACTED]"
_SYSTEM = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|TERM|TZ|LANG|LANGUAGE|LC_\w+|TMPDIR|TMP|TEMP|VIRTUAL_ENV"
    r"|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|REQUESTS_CA_BUNDLE|(?i:(https?|no)_proxy)"
)
_MODEL_ACCESS = re.compile(
    r"ANTHROPIC_(API_KEY|AUTH_TOKEN|BASE_URL)|CLAUDE_CODE_OAUTH_TOKEN|OPENAI_(API_KEY|BASE_URL)"
    r"|(OPENROUTER|GOOGLE|GOOGLE_GENERATIVE_AI|GEMINI|AI_GATEWAY)_API_KEY"
)
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")


def asked_for(options: Iterable[str], environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that `--env NAME[=VALUE]` and POME_AGENT_ENV_ALLOWLIST name."""
    listed = environ.get("POME_AGENT_ENV_ALLOWLIST", "").replace(",", " ").split()
    found = {name: environ[name] for name in listed if name in environ}
    for option in options:
        name, equals, value = option.partition("=")
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise Invalid("--env takes NAME or NAME=VALUE")
        if not equals and name not in environ:
            raise Invalid(f"--env {name}: that variable is not set")
        found[name] = value if equals else environ[name]
    return found


@dataclass(repr=False)
class Variables:
    """What a batch needs of an environment. These are secret, and are held only in memory."""

    agent: dict[str, str] = field(default_factory=dict)
    judge: dict[str, str] = field(default_factory=dict)

    @classmethod
    def pick(cls, environ: Mapping[str, str], extra: Mapping[str, str]) -> "Variables":
        allowed = {k: v for k, v in environ.items() if _SYSTEM.fullmatch(k) or _MODEL_ACCESS.fullmatch(k)}
        return cls({**allowed, **extra}, {name: environ[name] for name in judge.VARIABLES if name in environ})

    def secrets(self) -> set[str]:
        """The values not to store. A short one could be any word, and hiding it would garble the record."""
        found = set()
        for name, value in (*self.agent.items(), *self.judge.items()):
            found.update(_URL_PASSWORD.findall(value))
            known = _SYSTEM.fullmatch(name) or _MODEL_ACCESS.fullmatch(name) or name in judge.VARIABLES
            if _SECRET_NAME.search(name) or not (known or len(value) < 16 or value.startswith("/")):
                found.add(value.strip())
        return {value for value in found if len(value) >= 8}


class Redactor:
    """Hides secrets in text, whether it is plain or JSON."""

    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {form for s in secrets for form in (s, json.dumps(s, ensure_ascii=False)[1:-1])}
        self._forms = sorted(forms, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, REDACTED)
        return text
