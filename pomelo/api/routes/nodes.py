"""`pom node` and `pom doctor --nodes` over HTTP."""

import asyncio
import uuid
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from pomelo.api import probes
from pomelo.api.services import WithServices
from pomelo.core import wire
from pomelo.core.errors import PomeloError
from pomelo.core.records import Node
from pomelo.store import nodes

router = APIRouter(prefix="/v1/node", tags=["node"])


class Named(BaseModel):
    name: str | None = None  # default: the API's own node


class Drain(Named):
    undo: bool = False


class Nodes(wire.Reply):
    nodes: list[Node]


@router.post("/ls")
def ls(services: WithServices) -> Nodes:
    return Nodes(nodes=nodes.every(services.store))


@router.post("/drain")
def drain(asked: Drain, services: WithServices) -> Nodes:
    """The node finishes what it has and gets nothing new."""
    nodes.drain(services.store, asked.name or services.home.node, not asked.undo)
    return ls(services)


@router.post("/forget")
def forget(asked: Named, services: WithServices) -> Nodes:
    """Removes a node that is gone for good."""
    nodes.forget(services.store, asked.name or services.home.node)
    return ls(services)


@router.post("/probe")
async def probe(services: WithServices) -> dict[str, Any]:
    """The parts of the API's own node that do not answer, or that refuse work."""
    return {"problems": await probes.problems(services)}


@router.post("/doctor")
async def doctor(services: WithServices) -> dict[str, Any]:
    """Each node's own checks."""

    async def examine(node: Node) -> list[dict[str, Any]]:
        try:
            found = await asyncio.wait_for(services.run("doctor", node.name, node.name, uuid.uuid4().hex, {}), 60)
        except (PomeloError, TimeoutError) as error:
            found = [{"name": "node", "ok": False, "detail": str(error) or "its worker does not answer"}]
        return [{"node": node.name, **check} for check in found]

    results = await asyncio.gather(*map(examine, await services.call(nodes.every, services.store)))
    return {"checks": [check for checks in results for check in checks]}
