"""`pom` without a process of its own, for tests of what a command says. It still calls the real stack."""

import io
import os
from contextlib import chdir, redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest.mock import patch

import pytest

from pomelo.cli.main import main


def pom_in_process(project, *words):
    """Returns what `project.pom` would. It borrows this process's folder and variables, so it suits no thread."""
    with (
        patch.dict(os.environ, project.sandbox.env, clear=True),
        chdir(project.path),
        redirect_stdout(_stream()) as out,
        redirect_stderr(_stream()) as err,
        pytest.raises(SystemExit) as ending,
    ):
        main(list(words))
    return CompletedProcess(words, ending.value.code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def _stream():
    """Some commands write bytes."""
    return io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
