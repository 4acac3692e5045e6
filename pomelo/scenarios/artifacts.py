"""What a batch leaves on disk.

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

BATCH, REPORT, LATEST, RESULT = "batch.json", "report.json", "latest.json", "result.json"
AGENT_FILES = "agent-files"
_DOCUMENTS = ("seed", "final", "diff", "meta")


def of_run(records: Mapping[str, dict[str, Any]], outcome: Outcome) -> Files:
    files = {"stdout.txt": outcome.stdout.encode(), "stderr.txt": outcome.stderr.encode()}
    files |= {f"{AGENT_FILES}/{name}": data for name, data in outcome.files.items()}
    for twin, record in records.items():
        for name in _DOCUMENTS:
            files[f"{twin}/{name}.json"] = msgspec.json.format(msgspec.json.encode(record[name]))
        files[f"{twin}/tape.jsonl"] = b"".join(msgspec.json.encode(call) + b"\n" for call in record["tape"])
    return files


def has_record(files: Files) -> bool:
    """False for a run that broke before it could be scored."""
    return "stdout.txt" in files


def records(files: Files, names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """What `of_run` stored of these twins."""
    try:
        return {
            twin: {name: msgspec.json.decode(_file(files, f"{twin}/{name}.json")) for name in _DOCUMENTS}
            | {"tape": [msgspec.json.decode(line) for line in _file(files, f"{twin}/tape.jsonl").splitlines()]}
            for twin in names
        }
    except ValueError as error:
        raise Invalid(f"the run's artifacts are damaged: {error}") from None


def outcome(files: Files, result: RunResult) -> Outcome:
    """What `of_run` stored of the agent."""
    out, err = (_file(files, name).decode(errors="replace") for name in ("stdout.txt", "stderr.txt"))
    notices = [notice for notice in result.notices if not notice.startswith(UNSEEN)]
    folder = f"{AGENT_FILES}/"
    own = {name.removeprefix(folder): data for name, data in files.items() if name.startswith(folder)}
    return Outcome(out, err, result.exit_code, result.failure, notices, result.session, own)


def detail(files: Files) -> RunDetail:
    result = _parse(files[RESULT], RunResult, RESULT)
    if not has_record(files):
        return RunDetail(result=result, stdout="", stderr="", twins={})
    said = outcome(files, result)
    twins = sorted({name.partition("/")[0] for name in files if "/" in name} - {AGENT_FILES})
    return RunDetail(result=result, stdout=said.stdout, stderr=said.stderr, twins=records(files, twins))


def save(result: RunResult, files: Files) -> None:
    """The run's folder appears whole or not at all, so one with a result.json is a finished run."""
    # Not with pathlib, which interns each name: a worker's table of those is rebuilt, at megabytes a time.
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
    if not folder or not os.path.isfile(os.path.join(folder, RESULT)):
        raise Invalid(f"the run has no artifacts in {folder or 'a folder of this machine'}")
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def pack(files: Files) -> str:
    """As text, for the trip between two machines."""
    return msgspec.json.encode(
        {name: base64.b64encode(zlib.compress(data, 1)).decode() for name, data in files.items()}
    ).decode()


def unpack(parcel: str) -> Files:
    files = {name: zlib.decompress(base64.b64decode(data)) for name, data in msgspec.json.decode(parcel).items()}
    if any(name.startswith("/") or ".." in PurePosixPath(name).parts for name in files):
        raise Invalid("an artifact's name leads out of its folder")
    return files


def publish(folder: Path, report: Report) -> None:
    data = report.model_dump_json(indent=2).encode()
    for path in (folder / REPORT, folder.parent / LATEST):
        write(path, data)


def write(path: Path, data: bytes) -> None:
    """Replaces the file in one step."""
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
        cause = f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        raise Invalid(f"{source} is not a {model.__name__.lower()} of pom.scenario/v1 ({cause})") from None


def _file(files: Files, name: str) -> bytes:
    if name not in files:
        raise Invalid(f"the run's artifacts lack {name}")
    return files[name]


def _draft(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.{uuid.uuid4().hex[:8]}")
