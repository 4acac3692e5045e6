"""`pom node` and `pom doctor --nodes` over HTTP."""

import asyncio
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from pomelo.api import probes
from pomelo.api.services import Services, WithServices
from pomelo.core import wire
from pomelo.core.errors import PomeloError
from pomelo.core.records import Node
from pomelo.sessions import task_types
from pomelo.store import nodes
from pomelo.store.queue.task_type import NoParams, TaskCall

router = APIRouter(prefix="/v1/node", tags=["node"])
DOCTOR_TIMEOUT_S = 60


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
    every_node = await services.call(nodes.every, services.store)
    outcomes = await asyncio.gather(*(_examine(services, node) for node in every_node))
    checks = []
    for node, of_node in zip(every_node, outcomes, strict=True):
        checks += [{"node": node.name, **check.model_dump()} for check in of_node]
    return {"checks": checks}


async def _examine(services: Services, node: Node) -> list[task_types.HealthCheck]:
    call = TaskCall(task_types.DOCTOR, NoParams(), node.name, node.name)
    try:
        return await asyncio.wait_for(services.run(call), DOCTOR_TIMEOUT_S)
    except (PomeloError, TimeoutError) as error:
        return [task_types.HealthCheck(name="node", ok=False, detail=str(error) or "its worker does not answer")]
