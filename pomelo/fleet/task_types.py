"""The Celery tasks of fleets, and their parameters. `tasks/fleet.py` and `tasks/gc.py` implement them."""

from pydantic import Field

from pomelo.core.wire import Model
from pomelo.store.queue.task_type import NoParams, TaskType, no_result


class TicketParams(Model):
    project: str
    ticket: str


class DiffParams(TicketParams):
    transfer_id: str = Field(validation_alias="parcel", serialization_alias="parcel")


class ClearParams(Model):
    project: str
    workspace: str


class FollowUpParams(Model):
    batch: str
    follow_up: str = Field(validation_alias="errand", serialization_alias="errand")


class LandParams(Model):
    batch: str


class GcFilesParams(Model):
    """What `pom gc` removes from one node's disk for one project."""

    root: str  # the project's folder on that node
    conversation_ids: list[str] = Field(validation_alias="histories", serialization_alias="histories")
    commits: list[str]  # those that no ref needs to keep any more
    cutoff_ms: int  # a ticket's files go if they are older than this


DISPATCH = TaskType("pomelo.fleet_dispatch", NoParams, no_result)
TICKET = TaskType("pomelo.ticket", TicketParams, no_result)
CLEAR = TaskType("pomelo.ticket_clear", ClearParams, no_result)
DIFF = TaskType("pomelo.ticket_diff", DiffParams, no_result)
FOLLOW_UP = TaskType("pomelo.fleet_errand", FollowUpParams, no_result)
LAND = TaskType("pomelo.fleet_land", LandParams, no_result)
GC_FILES = TaskType("pomelo.gc_files", GcFilesParams, no_result)
