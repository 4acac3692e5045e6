"""Finding the batch that a word on the command line means, in the stack or on disk."""

import re
from contextlib import suppress
from pathlib import Path

from pomelo.client.scenarios import Scenarios
from pomelo.client.transport import Transport
from pomelo.core import stack
from pomelo.core.errors import Invalid, NotFound
from pomelo.scenarios import artifacts, plan
from pomelo.scenarios.batch import ID_PATTERN, Batch
from pomelo.scenarios.results import Report

LATEST = "latest"


class Lookup:
    """Finds batches in the stack and under the folder `out`.

    A batch that ran with --ephemeral, or came from CI, is only on disk. Reading one starts no
    stack.
    """

    def __init__(self, transport: Transport, out: str | None = None) -> None:
        self.transport = transport
        self.client = Scenarios(transport)
        self.out = plan.out_folder(out, Path(transport.cwd))

    @property
    def stack_is_up(self) -> bool:
        return bool(self.transport.url or stack.status(self.transport.home))

    def find(self, name: str) -> str | Path:
        """Return the id of a batch that the stack knows, or a batch's folder, or a report's file."""
        path = Path(name)
        if path.is_file() or (path / artifacts.BATCH).is_file():
            return path
        if path.is_dir():
            newest = _newest_in(path)
            if newest:
                return newest
        if name == LATEST:
            name = self._latest()
        if not re.fullmatch(ID_PATTERN, name):
            raise Invalid(f"{name} is not a batch's id, and there is no report or batch folder of that name")
        if not (self.out / name / artifacts.BATCH).is_file():
            return name
        if self.stack_is_up:
            with suppress(NotFound):
                return self.client.status(name).batch
        return self.out / name

    def report(self, name: str) -> Report:
        found = self.find(name)
        if isinstance(found, str):
            return self.client.collect(found, self.out)
        if found.is_file():
            return artifacts.read(found, Report)
        batch = Batch.load(found)
        return batch.report(batch.finished())

    def batch(self, name: str) -> Batch:
        """Return the batch, with `out` set to where its artifacts are on this machine."""
        found = self.find(name)
        if isinstance(found, Path) and found.is_file():
            if (found.parent / artifacts.BATCH).exists():
                return Batch.load(found.parent)
            return Batch.load(found.parent / self.report(name).batch)
        if isinstance(found, Path):
            return Batch.load(found)
        if self.client.is_here(found):
            return self.client.spec(found)
        return Batch.load(self.out / self.client.collect(found, self.out).batch)

    def _latest(self) -> str:
        """Return the id of the newest batch submitted from this folder, or else from anywhere."""
        on_disk = _newest_in(self.out)
        listed = []
        if self.stack_is_up or not on_disk:
            listed = self.client.ls(200)
        here = [(batch.created, batch.batch) for batch in listed if batch.cwd == self.transport.cwd]
        if on_disk:
            here.append((Batch.load(on_disk).created, on_disk.name))
        if here:
            _, batch_id = max(here)
            return batch_id
        if listed:
            return listed[0].batch
        raise Invalid("there is no batch yet; `pom scenario run` starts one")


def _newest_in(out: Path) -> Path | None:
    """Return the newest batch's folder in `out`. An id begins with its time, to the second."""
    specs = sorted(out.glob(f"*/{artifacts.BATCH}"), key=lambda spec: (spec.parent.name[:15], spec.stat().st_mtime))
    return specs[-1].parent if specs else None
