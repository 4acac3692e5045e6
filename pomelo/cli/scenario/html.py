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
    """Write the page. Runs that did not pass have the first claim to the room for details."""
    runs = [run for scenario in report.scenarios for run in scenario.runs]
    runs.sort(key=lambda run: run.status == "pass")
    details = {}
    room = DETAIL_BYTES
    for run in runs:
        detail = _detail(run)
        size = len(msgspec.json.encode(detail))
        if size <= room:
            details[run.index] = detail
            room -= size
        else:
            details[run.index] = _NO_ROOM
    data = {"report": _shown(report), "details": details}
    if baseline:
        data["baseline"] = _shown(baseline)
        data["comparison"] = compare.compare(baseline, report).model_dump(mode="json")
    artifacts.write(path, pages.report(data).encode())


def _shown(report: Report) -> dict[str, Any]:
    """Return only those fields of the report that the page shows, since the file gets passed around."""
    unshown: dict[str, Any] = {
        "selection": True,
        "scenarios": {"__all__": {"runs": {"__all__": {"artifacts", "session"}}}},
    }
    return report.model_dump(mode="json", exclude=unshown)


def _detail(run: RunResult) -> dict[str, Any] | str:
    """Return a run's output and its twins' records, or a sentence that says why there are none."""
    try:
        kept = artifacts.detail(artifacts.load(run.artifacts))
    except Invalid:
        return "This run's artifacts were gone, damaged or out of reach when the report was written."
    twins = {}
    for name, record in kept.twins.items():
        twins[name] = {part: record[part] for part in ("diff", "tape", "meta")}
    return {"stdout": kept.stdout, "stderr": kept.stderr, "twins": twins}
