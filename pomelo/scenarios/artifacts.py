"""The files that a batch leaves on disk: writing them, and reading them back.

OUT/latest.json                      the newest report
OUT/BATCH/batch.json, report.json
OUT/BATCH/SCENARIO/N/                result.json, stdout.txt, stderr.txt
OUT/BATCH/SCENARIO/N/TWIN/           seed.json, final.json, diff.json, meta.json, tape.jsonl
OUT/BATCH/SCENARIO/N/agent-files/    what the agent put in POME_ARTIFACTS_DIR
"""

import base64
import os
import shutil
import uuid
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import msgspec
from pydantic import BaseModel, ValidationError

from pomelo.core.errors import Invalid
from pomelo.scenarios.results import UNSEEN, Outcome, Report, RunDetail, RunResult

Files = dict[str, bytes]  # by path within a run's folder
M = TypeVar("M", bound=BaseModel)

BATCH = "batch.json"
REPORT = "report.json"
LATEST = "latest.json"
RESULT = "result.json"
AGENT_FILES = "agent-files"
_DOCUMENTS = ("seed", "final", "diff", "meta")


def of_run(records: Mapping[str, dict[str, Any]], outcome: Outcome) -> Files:
    """Return the files of a run's folder, given each twin's record and what the agent left."""
    files = {"stdout.txt": outcome.stdout.encode(), "stderr.txt": outcome.stderr.encode()}
    for name, data in outcome.files.items():
        files[f"{AGENT_FILES}/{name}"] = data
    for twin, record in records.items():
        for name in _DOCUMENTS:
            files[f"{twin}/{name}.json"] = msgspec.json.format(msgspec.json.encode(record[name]))
        files[f"{twin}/tape.jsonl"] = b"".join(msgspec.json.encode(call) + b"\n" for call in record["tape"])
    return files


def has_record(files: Files) -> bool:
    """Return whether a run left anything to score. One that broke early has only a result."""
    return "stdout.txt" in files


def records(files: Files, names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Return the record of each of the named twins, as `of_run` stored it."""
    try:
        return {twin: _record(files, twin) for twin in names}
    except ValueError as error:
        raise Invalid(f"the run's artifacts are damaged: {error}") from None


def _record(files: Files, twin: str) -> dict[str, Any]:
    record = {}
    for name in _DOCUMENTS:
        record[name] = msgspec.json.decode(_file(files, f"{twin}/{name}.json"))
    tape = _file(files, f"{twin}/tape.jsonl")
    record["tape"] = [msgspec.json.decode(line) for line in tape.splitlines()]
    return record


def outcome(files: Files, result: RunResult) -> Outcome:
    """Return the agent's output and files, as `of_run` stored them."""
    folder = f"{AGENT_FILES}/"
    agent_files = {}
    for name, data in files.items():
        if name.startswith(folder):
            agent_files[name.removeprefix(folder)] = data
    return Outcome(
        stdout=_file(files, "stdout.txt").decode(errors="replace"),
        stderr=_file(files, "stderr.txt").decode(errors="replace"),
        exit_code=result.exit_code,
        failure=result.failure,
        notices=[notice for notice in result.notices if not notice.startswith(UNSEEN)],
        session=result.session,
        files=agent_files,
    )


def detail(files: Files) -> RunDetail:
    """Return a run's result with the agent's output and every twin's record."""
    result = _parse(files[RESULT], RunResult, RESULT)
    if not has_record(files):
        return RunDetail(result=result, stdout="", stderr="", twins={})
    output = outcome(files, result)
    folders = {name.partition("/")[0] for name in files if "/" in name}
    twins = records(files, sorted(folders - {AGENT_FILES}))
    return RunDetail(result=result, stdout=output.stdout, stderr=output.stderr, twins=twins)


def save(result: RunResult, files: Files) -> None:
    """Write a run's folder.

    It appears whole or not at all, so one with a result.json is finished.
    """
    # Not with pathlib, which interns each name: a worker's table of interned strings
    # would be rebuilt again and again, at megabytes a time.
    draft = _draft(result.artifacts)
    files = {**files, RESULT: result.model_dump_json(indent=2).encode()}
    for parent in sorted({os.path.dirname(name) for name in files}):
        os.makedirs(os.path.join(draft, parent), exist_ok=True)
    for name, data in files.items():
        with open(os.path.join(draft, name), "wb") as file:
            file.write(data)
    if os.path.exists(result.artifacts):
        shutil.rmtree(result.artifacts)
    os.rename(draft, result.artifacts)


def load(folder: str) -> Files:
    """Read every file of a finished run's folder."""
    if not folder or not os.path.isfile(os.path.join(folder, RESULT)):
        raise Invalid(f"the run has no artifacts in {folder or 'a folder of this machine'}")
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def pack(files: Files) -> str:
    """Return a run's files as text, to send to another machine."""
    encoded = {}
    for name, data in files.items():
        encoded[name] = base64.b64encode(zlib.compress(data, 1)).decode()
    return msgspec.json.encode(encoded).decode()


def unpack(packed: str) -> Files:
    """Return the files that `pack` encoded. Raise `Invalid` for a name outside the run's folder."""
    files = {}
    for name, data in msgspec.json.decode(packed).items():
        if name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise Invalid("an artifact's name leads out of its folder")
        files[name] = zlib.decompress(base64.b64decode(data))
    return files


def publish(folder: Path, report: Report) -> None:
    """Write the report to the batch's folder, and as the latest one beside that folder."""
    data = report.model_dump_json(indent=2).encode()
    for path in (folder / REPORT, folder.parent / LATEST):
        write(path, data)


def write(path: Path, data: bytes) -> None:
    """Replace the file at `path` in one step."""
    draft = Path(_draft(str(path)))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(data)
        draft.replace(path)
    except OSError as error:
        if os.path.isfile(draft):
            draft.unlink()
        raise Invalid(f"cannot write {path}: {error.strerror}") from None


def read(path: Path, model: type[M]) -> M:
    try:
        return _parse(path.read_bytes(), model, str(path))
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}") from None


def _parse(data: bytes, model: type[M], source: str) -> M:
    try:
        return model.model_validate_json(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise Invalid(f"{source} is not UTF-8 text") from None
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))
        cause = f"{field}: {problem['msg']}".removeprefix(": ")
        raise Invalid(f"{source} is not a {model.__name__.lower()} of pom.scenario/v1 ({cause})") from None


def _file(files: Files, name: str) -> bytes:
    if name not in files:
        raise Invalid(f"the run's artifacts lack {name}")
    return files[name]


def _draft(path: str) -> str:
    """Return a hidden name beside `path`, under which to write before a rename."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.{uuid.uuid4().hex[:8]}")
