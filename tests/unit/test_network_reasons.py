"""What a ticket says while it waits for a server must let a person see a mistyped host."""

import pytest

from pomelo.fleet.run import network


@pytest.mark.parametrize(
    "output, quoted",
    [
        (
            "Cloning\ncurl: (6) Could not resolve host: regsitry.invalid\nmake: *** Error 6",
            "curl: (6) Could not resolve host: regsitry.invalid",
        ),
        (
            "npm error code ENOTFOUND\n\x1b[31mnpm error\x1b[0m getaddrinfo ENOTFOUND regsitry.invalid",
            "npm error getaddrinfo ENOTFOUND regsitry.invalid",
        ),
        (
            "unable to access 'https://me:p@ss@git.invalid:8443/t0ken/x.git?key=1': Connection refused",
            "unable to access 'git.invalid:8443': Connection refused",
        ),
    ],
)
def test_the_reason_quotes_the_line_with_the_host_and_no_credential(output, quoted):
    assert network.reason_for(output).endswith(f"for half an hour or more: {quoted}")


def test_a_long_line_is_cut_around_its_failure():
    reason = network.reason_for(f"{'a ' * 500}no such host regsitry.invalid{' b' * 500}")
    assert "no such host regsitry.invalid" in reason and len(reason) < 400
