"""`pom scenario` over HTTP."""

import asyncio
import time
import uuid
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, Field

from pomelo.api.services import RECHECK_S, Services, WithServices
from pomelo.core.errors import NotFound, PomeloError
from pomelo.scenarios import artifacts, dispatch, reading, task_types
from pomelo.scenarios import compare as comparing
from pomelo.scenarios.batch import ID_PATTERN, Batch
from pomelo.scenarios.environment import Variables
from pomelo.scenarios.results import Batches, Progress, Report, RunDetail, Update
from pomelo.store import channels, nodes, transfers
from pomelo.store import scenarios as stored
from pomelo.store.queue.task_type import TaskCall

router = APIRouter(prefix="/v1/scenario", tags=["scenario"])

GATHER_S = 0.25  # results that end this close together share one answer
BatchId = Annotated[str, Field(pattern=ID_PATTERN)]


class Private(BaseModel):
    variables: Variables | None = Field(default=None, description="From a caller on this node; held in memory")


class Submit(Private):
    batch: Batch


class Page(BaseModel):
    count: int = Field(default=20, ge=1, le=1000)
    skip: int = Field(default=0, ge=0)


class OneBatch(BaseModel):
    batch: BatchId


class Resume(OneBatch, Private):
    pass


class Follow(OneBatch):
    seen: int = Field(default=0, ge=0, description="How many results the caller has")


class OneRun(OneBatch):
    index: int = Field(ge=0)


class TwoBatches(BaseModel):
    before: BatchId
    after: BatchId
    by_time: bool = Field(default=False, description="Take the older batch as `before`, whichever way they are given")


@router.post("/submit")
def submit(asked: Submit, services: WithServices) -> Progress:
    """Submitting an id again changes nothing."""
    dispatch.submit(services.store, services.home, asked.batch, asked.variables)
    return reading.progress(services.store, asked.batch.id)


@router.post("/ls")
def ls(asked: Page, services: WithServices) -> Batches:
    """Newest first."""
    names = stored.newest(services.store, asked.count, asked.skip)
    return Batches(batches=[reading.progress(services.store, name) for name in names])


@router.post("/status")
def status(asked: OneBatch, services: WithServices) -> Progress:
    return reading.progress(services.store, asked.batch)


@router.post("/follow")
async def follow(asked: Follow, services: WithServices) -> Update:
    """Answers when there are new results, when the batch stops running, or after a few seconds."""
    began = time.monotonic()
    async with services.hub.listen(channels.scenario_batch(asked.batch)) as heard:
        progress = await services.call(reading.progress, services.store, asked.batch)
        has_news = progress.ended > asked.seen
        with suppress(TimeoutError):
            while progress.state == "running":
                answer_at = began + (GATHER_S if has_news else RECHECK_S)
                async with asyncio.timeout(answer_at - time.monotonic()):
                    _, message = await heard.get()
                if message == b"result":
                    has_news = True
                else:
                    progress = await services.call(reading.progress, services.store, asked.batch)
    if not has_news:
        await services.call(dispatch.revive, services.store, asked.batch)
    return await services.call(reading.update, services.store, asked.batch, asked.seen)


@router.post("/report")
def report(asked: OneBatch, services: WithServices) -> Report:
    """Every result so far, by scenario, with each criterion's reason."""
    return reading.report(services.store, asked.batch)


@router.post("/spec")
def spec(asked: OneBatch, services: WithServices) -> Batch:
    """The scenarios as they were submitted."""
    return reading.batch(services.store, asked.batch)


@router.post("/run")
async def run(asked: OneRun, services: WithServices) -> RunDetail:
    """One run's output, states, diff and tape."""
    return await services.call(artifacts.detail, await _files(asked, services))


@router.post("/artifacts")
async def files(asked: OneRun, services: WithServices) -> dict[str, str]:
    """One run's folder, packed for a submitter on another machine."""
    return {"parcel": await services.call(artifacts.pack, await _files(asked, services))}


@router.post("/compare")
def compare(asked: TwoBatches, services: WithServices) -> comparing.Comparison:
    reports = [reading.report(services.store, name) for name in (asked.before, asked.after)]
    if asked.by_time:
        reports.sort(key=lambda report: report.created)
    return comparing.compare_related(*reports)


@router.post("/cancel")
def cancel(asked: OneBatch, services: WithServices) -> Progress:
    dispatch.halt(services.store, asked.batch, "cancelled")
    return reading.progress(services.store, asked.batch)


@router.post("/resume")
def resume(asked: Resume, services: WithServices) -> Progress:
    dispatch.resume(services.store, services.home, asked.batch, asked.variables)
    return reading.progress(services.store, asked.batch)


async def _files(asked: OneRun, services: Services) -> artifacts.Files:
    """Return a run's artifacts, from the disk of the node that the batch was submitted to."""
    store = services.store
    node = (await services.call(stored.head, store, asked.batch))["node"]
    if node == services.home.node:
        return await services.call(reading.files, store, asked.batch, asked.index)
    if not await services.call(nodes.is_alive, store, node):
        raise NotFound(f"the artifacts of {asked.batch} are on the node {node}, which is down")
    params = task_types.ArtifactsParams(batch=asked.batch, index=asked.index, transfer_id=uuid.uuid4().hex)
    label = f"{asked.batch} run {asked.index + 1}"
    await services.run(TaskCall(task_types.FETCH_ARTIFACTS, params, label, node, slow=True))
    lost = PomeloError("the run's artifacts were lost on their way from its node; ask again")
    packed = await services.call(transfers.collect, store, params.transfer_id, if_lost=lost)
    return await services.call(artifacts.unpack, packed)
