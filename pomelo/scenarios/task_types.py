"""The Celery tasks of scenario batches, and their parameters. `tasks/scenarios.py` implements them."""

from pydantic import Field

from pomelo.core.wire import Model
from pomelo.store.queue.task_type import TaskType, no_result


class BatchParams(Model):
    batch: str


class RunParams(BatchParams):
    index: int  # of the run in its batch, from 0


class ArtifactsParams(RunParams):
    transfer_id: str = Field(validation_alias="loan", serialization_alias="loan")


OVERSEE = TaskType("pomelo.scenario.batch", BatchParams, no_result)
RUN = TaskType("pomelo.scenario.run", RunParams, no_result)
DELIVER = TaskType("pomelo.scenario.deliver", RunParams, no_result)
FETCH_ARTIFACTS = TaskType("pomelo.scenario.lend", ArtifactsParams, no_result)
