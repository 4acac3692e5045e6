"""The names and shapes of secrets, which four parts of Pomelo share."""

import pytest

from pomelo.core import secret_patterns

TOKENS = [
    "-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----",
    "eyJ" + ".".join(["a" * 10] * 3),
    "AKIA" + "A" * 16,
    "pome_twin_" + "a" * 40,
    *(prefix + "a" * 30 for prefix in ("sk-", "sk_live_", "rk_test_", "whsec_", "github_pat_", "xoxb-", "AIza")),
    *(f"gh{kind}_" + "a" * 30 for kind in "pousr"),
]


@pytest.mark.parametrize(
    ("name", "as_variable", "as_option", "as_setting"),
    [
        ("API_KEY", True, True, True),
        ("clientSecret", True, True, True),
        ("db.password", True, True, True),
        ("Authorization", True, True, False),
        ("TOKEN_URL", True, False, False),
        ("KEY_FILE", True, False, False),
        ("tokenizer", True, False, False),
        ("DB_PWD", False, False, True),
        ("PORT", False, False, False),
    ],
)
def test_each_rule_for_names_is_as_strict_as_its_use_needs(name, as_variable, as_option, as_setting):
    assert secret_patterns.is_secret_variable(name) == as_variable
    assert secret_patterns.is_secret_option(name) == as_option
    assert secret_patterns.is_secret_setting(name) == as_setting


@pytest.mark.parametrize("token", TOKENS)
def test_a_token_is_found_whole_and_has_a_sign_for_the_quick_search(token):
    assert secret_patterns.TOKEN.findall(f"use {token} here") == [token]
    assert any(sign in token.encode() for sign in secret_patterns.TOKEN_SIGNS)
