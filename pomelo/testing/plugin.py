"""pytest fixtures. pytest loads this module wherever Pomelo is installed, so it imports nothing until one is used."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pomelo.testing.sandbox import Project, Sandbox


@pytest.fixture(scope="session")
def pomelo_sandbox() -> Iterator["Sandbox"]:
    """One scratch stack for the whole test run."""
    from pomelo.testing.sandbox import Sandbox

    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def pomelo_projects(pomelo_sandbox: "Sandbox") -> Iterator[Callable[..., "Project"]]:
    """Makes repositories as `Sandbox.project` does, and afterwards stops their sessions and resets the model."""
    with pomelo_sandbox.projects() as make:
        yield make


@pytest.fixture
def pomelo_project(pomelo_projects: Callable[..., "Project"]) -> "Project":
    """A new, trusted repository: use its `client`, `pom` and `model`."""
    return pomelo_projects()
