"""Pomelo runs coding agents as jobs."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pomelo.client.client import Client

__version__ = "0.1.0"
__all__ = ["Client"]


def __getattr__(name: str) -> Any:
    # Client needs pydantic, which would triple the start-up time of the command line.
    if name == "Client":
        from pomelo.client.client import Client

        return Client
    raise AttributeError(name)
