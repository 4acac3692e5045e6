"""`pom fleet` over HTTP."""

import asyncio
import math
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from fastapi import APIRouter, Response

from pomelo.api.services import Services, WithServices
from pomelo.fleet import requests, task_types, views, wire
from pomelo.fleet.records import Batch
from pomelo.fleet.reports.wire import Report
from pomelo.fleet.verbs import Verbs
from pomelo.store import batches, transfers
from pomelo.store.queue.task_type import TaskCall

router = APIRouter(prefix="/v1/fleet", tags=["fleet"])
RECHECK_S = 2
CANCEL_WAIT_S = 30
Condition = Callable[[Batch, list[str]], bool]


def _verbs(services: Services) -> Verbs:
    return Verbs(services.store, services.home)


def _json(content: bytes) -> Response:
    return Response(content, media_type="application/json")


async def _until(services: Services, holds: Condition, batch: Batch, named: list[str], timeout: float | None) -> bool:
    """Wait until a condition holds for the named tickets, or else the whole batch. Return False at the timeout."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    async with services.hub.listen(batches.channel(batch.id)) as heard:
        while True:
            if await services.call(holds, batch, named):
                return True
            left = deadline - time.monotonic()
            if left <= 0:
                return False
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left, RECHECK_S)):
                    await heard.get()
            while not heard.empty():
                heard.get_nowait()


@router.post("/submit", response_model=wire.Status)
def submit(asked: requests.Submit, services: WithServices) -> Response:
    """Checks the whole file, then takes it in. Tickets that are known are not run again."""
    return _json(_verbs(services).submit(asked))


@router.post("/status", response_model=wire.Status)
def status(asked: requests.Look, services: WithServices) -> Response:
    """A batch and its tickets, in the order of its file."""
    return _json(_verbs(services).status(asked))


@router.post("/report", response_model=Report)
def report(asked: requests.Look, services: WithServices) -> Response:
    """What has landed, what has failed and why, what waits for a person, and the cost. `limit` bounds each list."""
    return _json(_verbs(services).report(asked).model_dump_json().encode())


@router.post("/wait", response_model=wire.Status)
async def wait(asked: requests.Wait, services: WithServices) -> Response:
    """The status, once it is `finished` or `settled`, as `until` asks, or the timeout has passed."""
    verbs = _verbs(services)
    async with services.within(asked.timeout):
        batch, named = await services.call(verbs.select, asked)
        if asked.until == "settled":
            settled = await _until(services, verbs.is_settled, batch, named, asked.timeout)
            status = await services.call(views.status_after_wait, services.store, batch, named, asked.limit, settled)
            return _json(status)
        await _until(services, verbs.is_over, batch, named, asked.timeout)
        return _json(await services.call(views.status, services.store, batch, named, asked.limit))


@router.post("/cancel", response_model=wire.Status)
async def cancel(asked: requests.Look, services: WithServices) -> Response:
    """The status, once the tickets' nodes have saved their work, or after 30 seconds."""
    verbs = _verbs(services)
    batch, named = await services.call(verbs.select, asked)
    await services.call(verbs.cancel, batch, named)
    await _until(services, verbs.is_over, batch, named, CANCEL_WAIT_S)
    return _json(await services.call(views.status, services.store, batch, named, asked.limit))


@router.post("/retry", response_model=wire.Status)
def retry(asked: requests.Retry, services: WithServices) -> Response:
    """Ended tickets that are not done start over, blocked ones try again, and failed errands go on."""
    return _json(_verbs(services).retry(asked))


@router.post("/revise", response_model=wire.Status)
def revise(asked: requests.Revise, services: WithServices) -> Response:
    """One ticket that has ended goes on in its conversation, with what the caller asks of it."""
    return _json(_verbs(services).revise(asked))


@router.post("/land", response_model=wire.Status)
def land(asked: requests.Land, services: WithServices) -> Response:
    """Tickets that are done join the batch's landing queue. If none is named, the others join as they finish."""
    return _json(_verbs(services).land(asked))


@router.post("/show")
def show(asked: requests.Select, services: WithServices) -> wire.Detail:
    """One ticket, with its prompt, its last check's output and its last review."""
    return _verbs(services).show(asked)


@router.post("/diff")
async def diff(asked: requests.Select, services: WithServices) -> wire.Diff:
    """What one ticket has changed, so far or in the end."""
    record, text = await services.call(_verbs(services).kept_diff, asked)
    if text is None:
        ticket = record.ticket
        params = task_types.DiffParams(project=record.project, ticket=ticket.id, transfer_id=uuid.uuid4().hex)
        await services.run(TaskCall(task_types.DIFF, params, ticket.workspace, ticket.node, slow=True))
        text = await services.call(transfers.collect, services.store, params.transfer_id)
    return wire.Diff(id=record.id, diff=text)


@router.post("/ls")
def ls(asked: requests.Listing, services: WithServices) -> wire.Batches:
    """Batches, newest first."""
    return _verbs(services).batches(asked)


@router.post("/blocked")
def blocked(asked: requests.Listing, services: WithServices) -> wire.Blocked:
    """The tickets that wait for someone."""
    return _verbs(services).blocked(asked)


@router.post("/bases")
def bases(asked: requests.Select, services: WithServices) -> wire.Bases:
    """The bases whose present tips a client elsewhere should send with a retry."""
    return _verbs(services).bases(asked)


@router.post("/results")
def results(asked: requests.Select, services: WithServices) -> wire.Results:
    """The commits that a client elsewhere should have on its branches."""
    return _verbs(services).results(asked)


@router.post("/packs")
def packs(asked: requests.Fetch, services: WithServices) -> wire.Packs:
    """Those commits as git packs. One that is left out is on the project's remote."""
    return _verbs(services).packs(asked)
