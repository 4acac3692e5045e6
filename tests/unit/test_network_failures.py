"""Telling from a set-up's output that it could not reach a server."""

import pytest

from pomelo.fleet.run import network


@pytest.mark.parametrize(
    "output, sign",
    [
        ("curl: (6) Could not resolve host: packages.example", "Could not resolve host"),
        ("curl: (7) Failed to connect to registry port 443 after 0 ms", "Failed to connect to"),
        ("curl: (22) The requested URL returned error: 503", "returned error: 503"),
        ("npm error code EAI_AGAIN\nnpm error syscall getaddrinfo", "EAI_AGAIN"),
        ("npm error code E502", "E502"),
        ("Read timed out. (read timeout=15)\nERROR: No matching distribution found for flask", "Read timed out"),
        ("Caused by ResponseError('too many 503 error responses')", "too many 503"),
        ("Err:1 http://deb.example\n  Temporary failure resolving 'deb.example'", "Temporary failure resolving"),
        ('go: Get "https://proxy.example/x": dial tcp 10.0.0.1:443: i/o timeout', "i/o timeout"),
        ("", None),
        ("sh: 1: nmp: not found", None),
        ("npm error code E404\nnpm error 404 Not Found - GET https://registry.example/lodahs", None),
        ("curl: (22) The requested URL returned error: 401", None),
        ("ModuleNotFoundError: No module named 'setuptools'\nFileNotFoundError: line 503", None),
        ("setup.py:1:80: E501 line too long", None),
        ("warning: Connection reset, trying again\n" + "compiling\n" * 30 + "error: syntax", None),
    ],
)
def test_only_a_network_failure_near_the_end_of_the_output_counts(output, sign):
    assert network.sign_in(output) == sign
