"""`--html`: the app's page of a batch, as one file."""

from pathlib import Path
from typing import Any

import msgspec

from pomelo.api import pages
from pomelo.core.errors import Invalid
from pomelo.scenarios import artifacts, compare
from pomelo.scenarios.results import Report, RunResult

DETAIL_BYTES = 32 * 1024 * 1024  # a browser struggles with a much larger page
_NO_ROOM = "The report had no room for this run's diff, tape and output. They are in its artifacts."


def write(path: Path, report: Report, baseline: Report | None) -> None:
    """Runs that did not pass have the first claim to the room for details."""
    runs = sorted((run for scenario in report.scenarios for run in scenario.runs), key=lambda run: run.status == "pass")
    details, room = {}, DETAIL_BYTES
    for run in runs:
        detail = _detail(run)
        size = len(msgspec.json.encode(detail))
        details[run.index], room = (detail, room - size) if size <= room else (_NO_ROOM, room)
    data = {"report": _shown(report), "details": details}
    if baseline:
        data |= {"baseline": _shown(baseline), "comparison": compare.compare(baseline, report).model_dump(mode="json")}
    artifacts.write(path, pages.report(data).encode())


def _shown(report: Report) -> dict[str, Any]:
    """The file gets passed around, so it holds only what the page shows."""
    unshown: dict[str, Any] = {
        "selection": True,
        "scenarios": {"__all__": {"runs": {"__all__": {"artifacts", "session"}}}},
    }
    return report.model_dump(mode="json", exclude=unshown)


def _detail(run: RunResult) -> dict[str, Any] | str:
    """Text says why there is none."""
    try:
        kept = artifacts.detail(artifacts.load(run.artifacts))
    except Invalid:
        return "This run's artifacts were gone, damaged or out of reach when the report was written."
    twins = {name: {part: record[part] for part in ("diff", "tape", "meta")} for name, record in kept.twins.items()}
    return {"stdout": kept.stdout, "stderr": kept.stderr, "twins": twins}
