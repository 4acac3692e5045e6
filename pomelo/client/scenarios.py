"""`Client().scenarios`: submitting batches and reading their results."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pomelo.client.transport import Json, Transport
from pomelo.core.errors import Invalid, NotFound
from pomelo.scenarios import artifacts, environment, plan
from pomelo.scenarios.batch import Batch
from pomelo.scenarios.compare import Comparison
from pomelo.scenarios.environment import Variables
from pomelo.scenarios.results import Batches, Progress, Report, RunDetail, RunResult, Update

Paths = str | os.PathLike[str]


class Scenarios:
    """Keyword options are those of `plan.Options`, which are the command line's."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._cwd = Path(transport.cwd)

    def run(self, *paths: Paths, **options: Any) -> Report:
        """Submit the scenarios and wait. A run that fails raises nothing: see the report's `summary`."""
        submitted = self.submit(*paths, **options)
        return self.wait(submitted.batch, options.get("out"))

    def submit(self, *paths: Paths, **options: Any) -> Progress:
        """Submit the scenarios in those files and folders as one batch."""
        chosen = plan.Options(**options)
        batch, _ = plan.plan(paths, chosen, self._cwd)
        return self.submit_batch(batch, chosen.env)

    def submit_batch(self, batch: Batch, env: Sequence[str] = ()) -> Progress:
        """Submit a planned batch. Runs that already have a result in the batch's folder are kept."""
        remote = bool(self._transport.url)
        variables = self._variables(batch, env)
        if remote or batch.spread or batch.hosted:
            self._name_project(batch, required=remote or batch.spread)
        return Progress(**self._post("submit", batch=batch.model_dump(mode="json"), variables=variables))

    def follow(self, batch: str) -> Iterator[Update]:
        """Yield each result once, from the first, until the batch stops running."""
        seen = 0
        while True:
            update = Update(**self._post("follow", batch=batch, seen=seen))
            seen += len(update.results)
            yield update
            if update.state != "running":
                return

    def wait(self, batch: str, out: Paths | None = None) -> Report:
        """Wait until the batch stops running, and `collect` it."""
        for _ in self.follow(batch):
            pass
        return self.collect(batch, out)

    def collect(self, batch: str, out: Paths | None = None) -> Report:
        """Return the batch's report. Artifacts that are on another machine are also fetched, into `out`."""
        report = self.report(batch)
        if self.is_here(batch):
            return report
        here = {"out": str(plan.out_folder(out, self._cwd)), "cwd": str(self._cwd)}
        local = self.spec(batch).model_copy(update=here)
        local.save()
        runs = [self._fetch(local, run) for scenario in report.scenarios for run in scenario.runs]
        report.scenarios = local.report(runs).scenarios
        artifacts.publish(local.folder, report)
        return report

    def is_here(self, batch: str) -> bool:
        """Return whether the batch keeps its artifacts on this machine's own node."""
        return not self._transport.url and self.status(batch).node == self._transport.home.node

    def status(self, batch: str) -> Progress:
        """Return how far the batch is."""
        return Progress(**self._post("status", batch=batch))

    def report(self, batch: str) -> Report:
        """Return every result so far, by scenario."""
        return Report(**self._post("report", batch=batch))

    def spec(self, batch: str) -> Batch:
        """Return the batch as it was submitted."""
        return Batch(**self._post("spec", batch=batch))

    def detail(self, batch: str, index: int) -> RunDetail:
        """Return one run's output, states, diff and tape."""
        return RunDetail(**self._post("run", batch=batch, index=index))

    def ls(self, count: int = 20) -> list[Progress]:
        """List batches, newest first."""
        return Batches(**self._post("ls", count=count)).batches

    def compare(self, before: str, after: str, by_time: bool = False) -> Comparison:
        """Compare two batches. With `by_time`, the older one is taken as `before`, whichever way they are given."""
        return Comparison(**self._post("compare", before=before, after=after, by_time=by_time))

    def cancel(self, batch: str) -> Progress:
        """Stop the batch. The results that it has stay."""
        return Progress(**self._post("cancel", batch=batch))

    def resume(self, batch: str, env: Sequence[str] = ()) -> Progress:
        """Go on with a stopped batch. Values of `env` are not stored, so give them again, or have them set."""
        state = self.status(batch)
        if state.state in ("running", "done"):
            return state
        variables = self._variables(self.spec(batch), env)
        return Progress(**self._post("resume", batch=batch, variables=variables))

    def _variables(self, batch: Batch, env: Sequence[str]) -> Json | None:
        """Return the variables for this machine's own node, and note their names in the batch for other nodes."""
        remote = bool(self._transport.url)
        if (remote or batch.spread) and any("=" in option for option in env):
            raise Invalid("values do not travel to other nodes: set the variable on each, and pass --env NAME")
        if remote:
            batch.env_names = sorted({*batch.env_names, *env})
            return None
        environ = os.environ if self._transport.env is None else self._transport.env
        named = {option.partition("=")[0] for option in env}
        earlier = [name for name in batch.env_names if name not in named]
        extra = environment.asked_for([*earlier, *env], environ)
        batch.env_names = sorted(extra)
        return asdict(Variables.pick(environ, extra, batch.hosted))

    def _name_project(self, batch: Batch, required: bool) -> None:
        """Note in the batch which project it is submitted from, and from which of its folders."""
        from pomelo.workspaces import projects

        try:
            project = projects.find(self._cwd)
        except Invalid:
            batch.project = self._transport.project
            if required and not batch.project:
                raise
            return
        batch.project = self._transport.project or project.id
        folder = self._cwd.resolve()
        if folder.is_relative_to(project.root):
            batch.subfolder = str(folder.relative_to(project.root))
        else:
            batch.subfolder = "."

    def _fetch(self, local: Batch, run: RunResult) -> RunResult:
        """Save a run's artifacts in the local batch's folder, and return the run as it is there."""
        run = local.place(run, run.index)
        if not os.path.exists(run.artifacts):
            try:
                reply = self._post("artifacts", batch=local.id, index=run.index)
                files = artifacts.unpack(reply["parcel"])
            except (Invalid, NotFound) as error:
                return run.model_copy(update={"artifacts": "", "notices": [*run.notices, error.message]})
            artifacts.save(run, files)
        return run

    def _post(self, verb: str, **fields: Any) -> Json:
        return self._transport.post(f"/v1/scenario/{verb}", fields)
