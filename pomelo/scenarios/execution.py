"""A run's task on its worker: what the run needs from this node, and where its result goes."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from pomelo import twins
from pomelo.core.errors import Cancelled, PomeloError
from pomelo.core.settings import Home
from pomelo.runner import pooled
from pomelo.scenarios import artifacts, dispatch, hosted, reading, runner, scoring
from pomelo.scenarios.batch import Batch
from pomelo.scenarios.environment import Variables
from pomelo.scenarios.results import RunResult
from pomelo.scenarios.scenario import Scenario
from pomelo.sessions.host_client import HostClient
from pomelo.store import blobs
from pomelo.store import scenarios as stored
from pomelo.store.connection import RedisError, Store
from pomelo.store.scenarios import Hold

MAX_STARTS = 5  # a run that takes its worker down with it must not do so for ever
CANCEL_CHECK_S = 0.2
log = logging.getLogger("pomelo.scenarios")


@dataclass
class Execution:
    """The work of one task on one run of a batch.

    `leaving` is true once the worker has begun to shut down, which kills its agents.
    """

    store: Store
    home: Home
    host: HostClient
    leaving: Callable[[], bool]
    revoked: Callable[[], bool]
    task_id: str
    batch_id: str
    index: int

    def run(self) -> RunResult | None:
        """Run the agent and score it.

        Return None if the run was cancelled or is another task's now.
        """
        held = dispatch.begin(self.store, self.batch_id, self.index, Hold(self.task_id, self.home.node))
        head = stored.head(self.store, self.batch_id)
        batch = reading.batch(self.store, self.batch_id, head)
        entry = batch.entry(self.index)
        session = hosted.HostedSession(self.store, self.home, self.host, batch, self.task_id)
        if held is None or held.starts > 1:  # an earlier start may have left its agent running
            pooled.end_strays(self._run_id)
            session.close()
        if held is None:
            return None
        files: artifacts.Files = {}
        variables = Variables()
        try:
            self._refuse_if_revoked()
            if held.starts > MAX_STARTS:
                raise PomeloError(f"the run was lost with its worker {MAX_STARTS} times")
            if batch.node == self.home.node:
                variables = self._submitters_variables(batch, head["vault"])
                cwd = batch.cwd
            else:
                variables, cwd = self._own_variables_and_folder(batch, held)
            stop = self._stop_check(held)
            agent = session.agent(stop)
            if entry.argv:
                agent = runner.command_agent(entry.argv, cwd, stop)
            result, files = self._score(entry.scenario, agent, variables)
        except Cancelled:
            return None
        except Exception as error:  # whatever broke, the run gets a result that says so
            if isinstance(error, PomeloError):
                why = error.message
            else:
                log.exception("run %s of %s broke", self.index, batch.id)
                why = f"Pomelo failed: {error!r}"
            result = scoring.unscored(entry.scenario, twins.redact(why, variables.secrets()))
        if self.leaving():
            return None
        result = batch.place(result.model_copy(update={"node": self.home.node}), self.index)
        if batch.node != self.home.node:
            packed = artifacts.pack({**files, artifacts.RESULT: result.model_dump_json().encode()})
            dispatch.send_artifacts(self.store, batch, held, self.index, packed)
            return result
        return self._keep(batch, held, result, files)

    def deliver(self) -> RunResult | None:
        """Save and count, on the batch's node, a result that `run` sent from another node."""
        packed = blobs.read(self.store, blobs.delivery(self.batch_id, self.index))
        if packed is None:
            return None
        files = artifacts.unpack(packed)
        result = RunResult.model_validate_json(files[artifacts.RESULT])
        held = Hold(self.task_id, self.home.node, delivering=True)
        return self._keep(reading.batch(self.store, self.batch_id), held, result, files)

    def _score(
        self, scenario: Scenario, agent: runner.Agent, variables: Variables
    ) -> tuple[RunResult, artifacts.Files]:
        for _ in range(2):
            try:
                return runner.run(scenario, agent, variables, self._run_id)
            except hosted.ToolsMissing as error:
                log.warning("%s; trying again", error)
        return runner.run(scenario, agent, variables, self._run_id)

    @property
    def _run_id(self) -> str:
        return f"run_{self.task_id}"

    def _refuse_if_revoked(self) -> None:
        """Make a revoked run err. With no result, its batch would start it again."""
        if self.revoked():
            raise PomeloError("the run's task was revoked")

    def _keep(self, batch: Batch, held: Hold, result: RunResult, files: artifacts.Files) -> RunResult | None:
        if stored.hold(self.store, batch.id, self.index) != held:
            return None
        try:
            artifacts.save(result, files)
        except OSError as error:
            result.status = "error"
            result.error = f"cannot write {result.artifacts}: {error.strerror}"
        dispatch.record(self.store, batch, held, result)
        return result

    def _submitters_variables(self, batch: Batch, vault: str) -> Variables:
        if not vault:
            return dispatch.own_variables(batch, self.home.node)
        variables = dispatch.kept_variables(self.home, batch, vault)
        if variables:
            return variables
        dispatch.halt(self.store, batch.id, "paused")
        raise Cancelled("the batch's variables are gone")

    def _own_variables_and_folder(self, batch: Batch, held: Hold) -> tuple[Variables, str]:
        """Return this node's variables and folder for a run of another node's batch."""
        cwd = dispatch.folder_on(self.store, batch, self.home.node) or ""
        here = batch.model_copy(update={"entries": [batch.entry(self.index)], "cwd": cwd})
        try:
            variables = dispatch.own_variables(batch, self.home.node)
            here.require_runnable(variables)
        except PomeloError as error:
            if dispatch.decline(self.store, batch, held, self.index, error.message):
                raise Cancelled("the run goes to another node") from None
            raise
        return variables, cwd

    def _stop_check(self, held: Hold) -> Callable[[], bool]:
        """Return a function that tells whether to stop the agent.

        It never waits for Redis, so a run's timeout holds through an outage.
        """
        store = _impatient_store(self.home.redis_url)
        due = time.monotonic() + CANCEL_CHECK_S

        def stop() -> bool:
            nonlocal due
            self._refuse_if_revoked()
            if time.monotonic() >= due:
                due = time.monotonic() + CANCEL_CHECK_S
                with suppress(RedisError):
                    return stored.hold(store, self.batch_id, self.index) != held
            return False

        return stop


@cache
def _impatient_store(url: str) -> Store:
    """Return a connection that fails at once when Redis is away."""
    return Store(url)
