"""The state of the stack."""

from typing import Any

from fastapi import APIRouter

from pomelo.api.services import WithServices
from pomelo.store import nodes

router = APIRouter(tags=["stack"])


@router.get("/healthz")
def health(services: WithServices) -> dict[str, bool]:
    """The one route that needs no token. 503 while Redis does not answer."""
    services.store.now_ms()
    return {"ok": True}


@router.post("/v1/status")
def status(services: WithServices) -> dict[str, Any]:
    """This node's addresses and processes, and every node that shares its Redis."""
    known = [node.model_dump() for node in nodes.every(services.store)]
    return {**services.supervisor.status(), "nodes": known}
