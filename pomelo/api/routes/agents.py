"""`pom agent` over HTTP. Agents may call these too, within the guard rails."""

from typing import Annotated

from fastapi import APIRouter, Depends
from fastapi.responses import StreamingResponse

from pomelo.api import watching
from pomelo.api.agents import Agents
from pomelo.api.services import WithCaller, WithServices
from pomelo.core import requests, wire
from pomelo.sessions.verbs import Verbs

router = APIRouter(prefix="/v1/agent", tags=["agent"])


async def _agents(services: WithServices, caller: WithCaller) -> Agents:
    return Agents(services, caller)


WithAgents = Annotated[Agents, Depends(_agents)]


@router.post("/ls")
async def ls(asked: requests.List, agents: WithAgents) -> wire.Sessions:
    """The sessions of a workspace."""
    return await agents.ls(asked)


@router.post("/start")
async def start(asked: requests.Start, agents: WithAgents) -> wire.Started:
    """Starts or resumes a session, and creates its workspace if it is missing."""
    return await agents.run(Verbs.start, asked)


@router.post("/send")
async def send(asked: requests.Send, agents: WithAgents) -> wire.Sent:
    """Submits exactly one turn."""
    return await agents.send(asked)


@router.post("/wait")
async def wait(asked: requests.Wait, agents: WithAgents) -> wire.Waited:
    """A timeout, a request for permission and a death are answers here, not errors."""
    return await agents.wait(asked)


@router.post("/ask")
async def ask(asked: requests.Ask, agents: WithAgents) -> wire.Asked:
    """Send, wait and read."""
    return await agents.ask(asked)


@router.post("/read")
async def read(asked: requests.Read, agents: WithAgents) -> wire.Turns:
    """What the agent did in a turn."""
    return await agents.read(asked)


@router.post("/interrupt")
async def interrupt(asked: requests.Driving, agents: WithAgents) -> wire.Interrupted:
    """Cancels the running turn."""
    return await agents.run(Verbs.interrupt, asked)


@router.post("/stop")
async def stop(asked: requests.Target, agents: WithAgents) -> wire.Stopped:
    """Ends the session and every process that it started."""
    return await agents.run(Verbs.stop, asked)


@router.post("/answer")
async def answer(asked: requests.Answer, agents: WithAgents) -> wire.Answered:
    """Approves or denies a pending request."""
    return await agents.run(Verbs.answer, asked)


@router.post("/takeover")
async def takeover(asked: requests.Takeover, agents: WithAgents) -> wire.Leased:
    """Makes a person the driver. A stopped session is resumed for that."""
    return await agents.takeover(asked)


@router.post("/release")
async def release(asked: requests.Target, agents: WithAgents) -> wire.Leased:
    """Hands it back."""
    return await agents.run(Verbs.release, asked)


@router.post("/watch")
async def watch(asked: requests.Watch, agents: WithAgents) -> StreamingResponse:
    """NDJSON. To go on after a break, pass the last `seq` (at first, the Pom-Seq header) as `after`."""
    services = agents.services
    place = await services.call(agents.verbs.workspace_to_watch, asked)
    asked.timeout = agents.verbs.timeout_of_wait(asked.timeout)
    seq, turn = await services.call(watching.starting_point, services.store, place.project, place.workspace, asked)
    lines = watching.lines(services, place.project, place.workspace, asked, seq, turn)
    headers = {"Pom-Seq": str(seq), "Pom-Turn": str(turn or "")}
    return StreamingResponse(lines, headers=headers, media_type="application/x-ndjson")
