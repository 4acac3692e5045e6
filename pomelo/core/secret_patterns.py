"""What a secret looks like: its name, its place in a URL, and the shapes of well-known tokens.

Four parts of Pomelo look for secrets, and a false alarm costs each of them something else:

    scenarios/environment.py    masks a variable's value in a run's record   a mask too many
    twins/engine/redaction.py   masks tokens in artifacts                    a mask too many
    core/mcp_configs.py         refuses to send a credential through Redis   a start that is refused
    vcs/credentials.py          refuses to commit a copied file's secret     a ticket that fails

So the rules for names share their words, and differ in how strict they are.
"""

import re

# Names

_SECRET_WORDS = "key|token|secret|credential"  # and the word "password", which each rule spells in its own way
_SUBJECT_WORDS = "file|path|dir|name|id|url|type"  # a name that ends in one only describes a secret: KEY_FILE

_VARIABLE_NAME = re.compile(f"{_SECRET_WORDS}|pass|auth", re.IGNORECASE)

_OPTION_NAME = re.compile(f"{_SECRET_WORDS}|passw|authorization|cookie", re.IGNORECASE)
_HARMLESS_OPTION_NAME = re.compile(f"({_SUBJECT_WORDS}|env|project.key|tokenizer|keyspace)$", re.IGNORECASE)

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")  # of snake_case, kebab-case or camelCase
_SETTING_WORD = re.compile(f".*({_SECRET_WORDS}|credentials|pass(word|wd|phrase)?|pwd?|salt)", re.IGNORECASE)
_HARMLESS_LAST_WORD = re.compile(
    f"{_SUBJECT_WORDS}|uri|endpoint|host|alg(orithm)?|header|prefix|ttl|expir(y|es|ation)|lifetime|in|issuer|audience"
    "|scopes?|domain|region|provider|backend|driver|store|hasher|mode|method|version|timeout",
    re.IGNORECASE,
)


def is_secret_variable(name: str) -> bool:
    """Return whether an environment variable may hold a secret. This is the widest rule: any part of its name does."""
    return bool(_VARIABLE_NAME.search(name))


def is_secret_option(name: str) -> bool:
    """Return whether an option, a header or a variable of an MCP server is named as a credential."""
    return bool(_OPTION_NAME.search(name)) and not _HARMLESS_OPTION_NAME.search(name)


def is_secret_setting(name: str) -> bool:
    """Return whether a setting in a file such as `.env` is named as a secret. Only the ends of its words count."""
    words = _WORD.findall(name)
    if not any(_SETTING_WORD.fullmatch(word) for word in words):
        return False
    return not _HARMLESS_LAST_WORD.fullmatch(words[-1])


# The JSON keys whose values are secret, whatever they look like.
SECRET_KEYS = ("authorization", "token", "secret", "password", "client_secret", "api_key", "cvc")


# URLs

_URL_USER = r"[^\s:/@]*"
_URL_PASSWORD = r"[^\s/@]+"
URL_PASSWORD = re.compile(f"://{_URL_USER}:({_URL_PASSWORD})@")
# Over HTTP, a token can also stand alone before the `@`.
URL_PASSWORD_OR_TOKEN = re.compile(f"(?:://{_URL_USER}:|https?://)({_URL_PASSWORD})@")
# People write a password with an unescaped `@` into their files, so this reads up to the last one.
URL_USER_AND_PASSWORD = re.compile(rf"://({_URL_USER}):([^\s/]+)@".encode())


# Tokens

# The pattern of each kind, with the texts of which any such token holds one.
_TOKEN_SHAPES = {
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)": [b"-----BEGIN"],
    r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,}": [b"eyJ"],  # a JSON Web Token
    r"sk-[\w-]{20,}": [b"sk-"],  # Anthropic and OpenAI
    r"[sr]k_(?:test|live)_\w{4,}": [b"k_test_", b"k_live_"],  # Stripe
    r"whsec_\w{16,}": [b"whsec_"],  # a webhook of Stripe's
    r"gh[pousr]_\w{16,}": [b"ghp_", b"gho_", b"ghu_", b"ghs_", b"ghr_"],  # GitHub
    r"github_pat_\w{16,}": [b"github_pat_"],
    r"xox[a-z]-[\w-]{8,}": [b"xox"],  # Slack
    r"AKIA[0-9A-Z]{16}": [b"AKIA"],  # AWS
    r"AIza[\w-]{30,}": [b"AIza"],  # Google
    r"pome_twin_[0-9a-f]{40}": [b"pome_twin_"],
}
TOKEN = re.compile(rf"(?<![A-Za-z0-9])(?:{'|'.join(_TOKEN_SHAPES)})", re.ASCII)
# A text that has none of these has no `TOKEN`. Searching for them is far quicker than matching it.
TOKEN_SIGNS = tuple(sign for signs in _TOKEN_SHAPES.values() for sign in signs)
