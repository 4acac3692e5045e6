"""`pom` in the test's own process, which is ten times cheaper. It is for tests of what a command does and prints."""

import io
import os
import signal
from contextlib import chdir, redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest.mock import patch

import pytest

from pomelo.cli.main import main


def call_pom(sandbox, *words, cwd=None):
    """Like `Sandbox.pom`, and on the same stack."""
    stdout, stderr = io.StringIO(), io.StringIO()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with (
            patch.dict(os.environ, sandbox.env, clear=True),
            chdir(cwd or sandbox.root),
            redirect_stdout(stdout),
            redirect_stderr(stderr),
            pytest.raises(SystemExit) as ended,
        ):
            main(list(words))
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return CompletedProcess(words, ended.value.code, stdout.getvalue(), stderr.getvalue())
