"""The Celery tasks of sessions, workspaces and nodes, and their parameters. The package `tasks` implements them."""

from typing import Generic

from pydantic import Field

from pomelo.core import wire
from pomelo.core.records import Send, Workspace
from pomelo.core.wire import Model
from pomelo.sessions import host_commands, waiting
from pomelo.sessions.host_client import CommandT
from pomelo.store.queue.task_type import NoParams, TaskType, no_result


class CommandParams(Model, Generic[CommandT]):
    """The parameters of a task that hands one command to a session's host."""

    command: CommandT = Field(validation_alias="order", serialization_alias="order")


StartParams = CommandParams[host_commands.Start]
InterruptParams = CommandParams[host_commands.Interrupt]
StopParams = CommandParams[host_commands.Stop]
AnswerParams = CommandParams[host_commands.Answer]
ReleaseParams = CommandParams[host_commands.Release]


class SendParams(Model):
    send: Send = Field(validation_alias="order", serialization_alias="order")
    detach: bool = False  # the task ends once the send is in the session's queue
    timeout: float | None = None  # how long the send may stay in that queue
    deadline_ms: int | None = None  # when that timeout ends, on Redis's clock; set when the task first parks


class WaitParams(Model):
    wait: waiting.Condition


class AskParams(SendParams):
    """The parameters of an `ask` signature. The API runs an ask as a send and a wait instead."""

    began_ms: int | None = None  # on Redis's clock
    wait: waiting.Condition | None = None  # set once the prompt has been typed


class TransferParams(Model):
    """The parameters of a task that leaves a file for its caller in `store.transfers`."""

    transfer_id: str = Field(validation_alias="parcel", serialization_alias="parcel")


class FetchResultParams(TransferParams):
    path: str  # of the file that holds a tool's result


class PreviewParams(TransferParams):
    session: str  # the key of its address
    request: str  # the id of the request for permission


class CreateWorkspaceParams(Model):
    workspace: Workspace
    base: str | None
    vault: str | None  # the reference of the caller's environment


class DeleteWorkspaceParams(Model):
    workspace: Workspace
    force: bool
    vault: str | None  # the reference of the caller's environment


class HealthCheck(Model):
    """The outcome of one check that `pom doctor --nodes` makes on a node."""

    name: str
    ok: bool
    detail: str


def _health_checks(stored: list[object]) -> list[HealthCheck]:
    return [HealthCheck.model_validate(check) for check in stored]


START = TaskType("pomelo.start", StartParams, wire.Started.model_validate)
SEND = TaskType("pomelo.send", SendParams, wire.Sent.model_validate)
WAIT = TaskType("pomelo.wait", WaitParams, wire.Waited.model_validate)
ASK = TaskType("pomelo.ask", AskParams, wire.Waited.model_validate)
INTERRUPT = TaskType("pomelo.interrupt", InterruptParams, wire.Interrupted.model_validate)
STOP = TaskType("pomelo.stop", StopParams, wire.Stopped.model_validate)
ANSWER = TaskType("pomelo.answer", AnswerParams, wire.Answered.model_validate)
RELEASE = TaskType("pomelo.release", ReleaseParams, wire.Leased.model_validate)
FETCH_RESULT = TaskType("pomelo.fetch_result", FetchResultParams, no_result)
PREVIEW = TaskType("pomelo.preview", PreviewParams, no_result)

CREATE_WORKSPACE = TaskType("pomelo.create_workspace", CreateWorkspaceParams, wire.Created.model_validate)
DELETE_WORKSPACE = TaskType("pomelo.delete_workspace", DeleteWorkspaceParams, wire.Deleted.model_validate)

PING = TaskType("pomelo.ping", NoParams, no_result)
DOCTOR = TaskType("pomelo.doctor", NoParams, _health_checks)
