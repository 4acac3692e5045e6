"""Starting and stopping the local stack, and the supervisor's vault."""

import fcntl
import json
import math
import os
import signal
import time
from collections.abc import Collection
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any

from pomelo.core import platform, rpc
from pomelo.core.errors import PomeloError, Unavailable
from pomelo.core.settings import SUPERVISOR, Home, write_private

if TYPE_CHECKING:
    import psutil

MIN_FREE_BYTES = 1024 * 1024
ANSWER_S = 20  # a supervisor answers from memory, so this is ample even on a loaded machine
START_S = 90
STOPPED_S = 120  # a process that a signal has stopped for this long is continued
LOCK_FILE = "supervisor.lock"
STATE_FILE = "supervisor.json"


def status(home: Home, patience_s: float = ANSWER_S) -> dict[str, Any] | None:
    """None when the stack is down. Raises `rpc.NoAnswer` when its supervisor hangs."""
    try:
        answer: dict[str, Any] = rpc.call(home, "supervisor", "status", patience_s)
    except rpc.NoAnswer:
        raise
    except Unavailable:
        return None
    return answer


def ensure_up(home: Home, env: dict[str, str] | None = None, patience_s: float | None = None) -> bool:
    """Returns once the API's socket takes connections, and says whether this call started the stack.

    Of racing callers, one starts it. A supervisor that has lost its socket is about to mend it or to end, so it is
    waited for.
    """
    deadline = time.monotonic() + min(patience_s or math.inf, START_S)
    while (left := deadline - time.monotonic()) > 0:
        if status(home, min(left, ANSWER_S)):
            return False
        home.create()
        with open(home.run / "start.lock", "w") as lock:
            if try_lock(lock) and not is_supervised(home):
                _launch(home, env, left)
                return True
        time.sleep(0.02)
    raise Unavailable(name_stuck(home) or "the stack has not started; see `pom logs supervisor`")


def try_lock(file: IO[str] | int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_supervised(home: Home) -> bool:
    """Whether a supervisor, or the standby that replaces it, holds the home."""
    try:
        with open(home.path / LOCK_FILE) as lock:
            return not try_lock(lock, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _launch(home: Home, env: dict[str, str] | None, patience_s: float) -> None:
    import subprocess

    with open(home.logs / "supervisor.log", "ab") as log:
        try:
            # The supervisor closes its stdout when it is up; before that it can only print why it is not.
            said = subprocess.run(
                home.command(SUPERVISOR, "--detach"),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env=env,
                timeout=patience_s,
            ).stdout
        except subprocess.TimeoutExpired:
            raise Unavailable(f"the stack has not started yet; see `pom doctor` and {log.name}") from None
    if not status(home):
        raise PomeloError(os.fsdecode(said).strip() or f"the stack did not start; see {log.name}")


def wait_until_ready(home: Home) -> None:
    """Until the host answers, which it does once it has Redis. Raises if that cannot happen."""
    deadline = time.monotonic() + START_S
    while time.monotonic() < deadline:
        with suppress(Unavailable):
            rpc.call(home, "host", "ping", 1)
            return
        check(home)
    raise PomeloError("the host does not answer, or cannot reach Redis; see `pom doctor` and `pom logs host`")


def check(home: Home) -> None:
    """Raises what keeps the local stack from working, as far as that shows from outside."""
    if (space := os.statvfs(home.path)).f_bavail * space.f_frsize < MIN_FREE_BYTES:
        raise PomeloError(f"the disk of {home.path} is full; free some space")
    if words := name_stuck(home):
        raise PomeloError(words)
    if error := failing(home):
        raise error


def failing(home: Home, among: Collection[str] | None = None) -> PomeloError | None:
    """Names the most basic of the processes that die as they start."""
    try:
        found = status(home, 2) or {}
    except rpc.NoAnswer:
        return None
    names = [name for name in found.get("failing", []) if among is None or name in among]
    return PomeloError(f"the {names[-1]} keeps dying; see `pom logs {names[-1]}`") if names else None


def record_state(home: Home, home_id: str, ports: dict[str, int], running: "dict[str, psutil.Process]") -> None:
    """For the supervisor, so that its processes can be found when it is killed or hangs."""
    import psutil

    state = {
        "home_id": home_id,
        "ports": ports,
        "processes": {name: [process.pid, process.create_time()] for name, process in running.items()},
        "supervisor": [os.getpid(), psutil.Process().create_time()],
    }
    write_private(home.path / STATE_FILE, json.dumps(state))


def recorded_state(home: Home) -> dict[str, Any]:
    """The ports and processes that the supervisor last wrote down."""
    try:
        return dict(json.loads((home.path / STATE_FILE).read_text()))
    except (FileNotFoundError, ValueError):  # a power cut can leave it empty
        return {}


def recorded_processes(home: Home) -> "dict[str, psutil.Process]":
    """Those that still live, by name, the supervisor included. It needs no answer from any of them."""
    from pomelo.core import processes

    state = recorded_state(home)
    records = dict(state.get("processes", {}))
    if "supervisor" in state:
        records["supervisor"] = state["supervisor"]
    found = {name: processes.find(pid, started, state.get("home_id")) for name, (pid, started) in records.items()}
    return {name: process for name, process in found.items() if process}


def recorded_status(home: Home) -> dict[str, Any]:
    """The part of `status` that is known while the supervisor does not answer."""
    pids = {name: process.pid for name, process in recorded_processes(home).items()}
    supervisor = pids.pop("supervisor", None)
    return {"supervisor_pid": supervisor, "processes": [{"name": name, "pid": pid} for name, pid in pids.items()]}


def stopped(home: Home) -> dict[str, int]:
    """The pids, by name, of the stack's processes that a signal has stopped."""
    return {name: found.pid for name, found in recorded_processes(home).items() if platform.is_stopped(found.pid)}


def name_stuck(home: Home) -> str | None:
    """Says which processes cannot answer, and the mend, as far as that shows without asking them."""
    try:
        found = stopped(home)
        api = recorded_processes(home).get("api")
    except OSError:  # this process is out of files itself
        return None
    if found:
        names, pids = " and the ".join(found), " ".join(map(str, found.values()))
        verb = "is" if len(found) == 1 else "are"
        return f"the {names} {verb} stopped by a signal; run `kill -CONT {pids}`"
    if api and platform.is_out_of_files(api.pid):
        return "the api is at its limit of open files; raise `ulimit -Hn`, then run `pom down` and `pom up`"
    return None


def revive_supervisor(home: Home) -> None:
    """Continues a supervisor that is stopped, and replaces one that hangs. Its standby takes over from it."""
    from pomelo.core import processes

    supervisor = recorded_processes(home).get("supervisor")
    if supervisor is None:
        return
    processes.send_signal(supervisor, signal.SIGCONT)
    try:
        status(home)
    except rpc.NoAnswer:
        processes.send_signal(supervisor, signal.SIGKILL)


def shut_down(home: Home) -> None:
    """Returns when every process has ended, also those that a killed supervisor left."""
    import subprocess

    from pomelo.core import processes

    revive_supervisor(home)
    deadline = time.monotonic() + START_S
    while not (found := status(home)) and is_supervised(home):  # one without a socket is about to mend it or to end
        _pause_until(deadline, f"a supervisor holds {home.path} and does not answer")
    if found:
        with suppress(Unavailable):  # it was already on its way down
            rpc.call(home, "supervisor", "down", ANSWER_S)
        while not processes.has_ended(found["supervisor_pid"]):
            _pause_until(deadline, f"the supervisor, pid {found['supervisor_pid']}, has not ended")
        return
    if recorded_processes(home):
        done = subprocess.run(home.command(SUPERVISOR, "--down"), stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            raise PomeloError(os.fsdecode(done.stdout or done.stderr).strip())


def _pause_until(deadline: float, failure: str) -> None:
    if time.monotonic() > deadline:
        raise PomeloError(f"{failure}; see `pom logs supervisor`")
    time.sleep(0.01)


def mark_as_scratch(home: Home) -> None:
    """Makes the home that of a stack which may be nested in another, and which ends when this process does."""
    import psutil

    home.scratch_mark.write_text(json.dumps([os.getpid(), psutil.Process().create_time()]))


def scratch_owner(home: Home) -> "psutil.Process | None":
    """The process that `mark_as_scratch` recorded, if it still lives."""
    from pomelo.core import processes

    try:
        return processes.find(*json.loads(home.scratch_mark.read_text()))
    except (FileNotFoundError, ValueError):
        return None


def stash(home: Home, secrets: dict[str, Any]) -> str:
    """Leaves secrets in the memory of this node's supervisor. The reference is safe to store."""
    reference: str = _call_vault(home, "stash", secrets=secrets)
    return reference


def stash_given(home: Home, secrets: dict[str, Any]) -> str | None:
    """Stashes the secrets that have a value. None if there is nothing to keep."""
    kept = {name: value for name, value in secrets.items() if value}
    return stash(home, kept) if kept else None


def fetch(home: Home, reference: str | None) -> dict[str, Any]:
    """Empty on any other node, and after `pom down`."""
    return _call_vault(home, "fetch", reference=reference) if reference else {}


def environment(home: Home, reference: str | None) -> dict[str, str]:
    """The variables that a local caller stashed as `env`, else this node's own."""
    return fetch(home, reference).get("env") or dict(os.environ)


def _call_vault(home: Home, operation: str, **arguments: Any) -> Any:
    """Waits for the supervisor. Nothing else watches over that, so one that stays silent is revived."""
    while True:
        try:
            return rpc.call(home, "supervisor", operation, STOPPED_S, **arguments)
        except rpc.NoAnswer:
            revive_supervisor(home)
