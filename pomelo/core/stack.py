"""The local stack as other processes see it: starting and stopping it, finding what ails it, and using its vault.

Every `pom` command loads this module, so psutil and subprocess are imported only where they are needed.
"""

import fcntl
import json
import os
import signal
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, TypeVar

from pomelo.core import platform, rpc
from pomelo.core.errors import PomeloError, Unavailable
from pomelo.core.settings import SUPERVISOR, Home, write_private
from pomelo.core.supervisor_client import Secrets, SupervisorClient

if TYPE_CHECKING:
    import psutil

T = TypeVar("T")
MIN_FREE_BYTES = 1024 * 1024
ANSWER_S = 20  # a supervisor answers from memory, so this is ample even on a loaded machine
START_S = 90
STOPPED_S = 120  # a process that a signal has stopped for this long is continued
SLOW_WORKER = "scenario-worker"  # the process name of the worker for checkouts, tickets and scenario runs
LOCK_FILE = "supervisor.lock"
STATE_FILE = "supervisor.json"


# Starting and stopping


def status(home: Home, patience_s: float = ANSWER_S) -> dict[str, Any] | None:
    """Return the supervisor's status, or None when the stack is down. Raises `rpc.NoAnswer` when it hangs."""
    try:
        return dict(SupervisorClient(home, patience_s).status())
    except rpc.NoAnswer:
        raise
    except Unavailable:
        return None


def ensure_up(home: Home, env: dict[str, str] | None = None, patience_s: float | None = None) -> bool:
    """Wait until the API's socket takes connections, and return whether this call started the stack.

    Of racing callers, one starts it. A supervisor that has lost its socket is about to mend it or to end, so it is
    waited for.
    """
    deadline = time.monotonic() + min(patience_s or START_S, START_S)
    while True:
        left = deadline - time.monotonic()
        if left <= 0:
            raise Unavailable(name_stuck(home) or "the stack has not started; see `pom logs supervisor`")
        if status(home, min(left, ANSWER_S)):
            return False
        home.create()
        with open(home.run / "start.lock", "w") as lock:
            if try_lock(lock) and not is_supervised(home):
                _launch(home, env, left)
                return True
        time.sleep(0.02)


def wait_until_ready(home: Home) -> None:
    """Wait until the host answers, which it does once it has Redis. Raises if that cannot happen."""
    deadline = time.monotonic() + START_S
    while time.monotonic() < deadline:
        with suppress(Unavailable):
            rpc.call(home, "host", "ping", 1)
            return
        check(home)
    raise PomeloError("the host does not answer, or cannot reach Redis; see `pom doctor` and `pom logs host`")


def shut_down(home: Home) -> None:
    """Stop the stack, and return when every process has ended, also those that a killed supervisor left."""
    from pomelo.core import processes

    revive_supervisor(home)
    deadline = time.monotonic() + START_S
    found = status(home)
    # A supervisor without a socket is about to mend it or to end.
    while not found and is_supervised(home):
        _pause_until(deadline, f"a supervisor holds {home.path} and does not answer")
        found = status(home)
    if found:
        with suppress(Unavailable):  # it was already on its way down
            SupervisorClient(home, ANSWER_S).down()
        pid = found["supervisor_pid"]
        while not processes.has_ended(pid):
            _pause_until(deadline, f"the supervisor, pid {pid}, has not ended")
    elif recorded_processes(home) or recorded_anchor(home):
        _end_unsupervised(home)


def revive_supervisor(home: Home) -> None:
    """Continue a supervisor that is stopped, and kill one that hangs, so that its standby takes over."""
    from pomelo.core import processes

    supervisor = recorded_processes(home).get("supervisor")
    if supervisor is None:
        return
    processes.send_signal(supervisor, signal.SIGCONT)
    try:
        status(home)
    except rpc.NoAnswer:
        processes.send_signal(supervisor, signal.SIGKILL)


def try_lock(file: IO[str] | int, kind: int = fcntl.LOCK_EX) -> bool:
    """Lock the file if that needs no waiting, and return whether it did."""
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_supervised(home: Home) -> bool:
    """Return whether a supervisor, or the standby that replaces it, holds the home's lock."""
    try:
        with open(home.path / LOCK_FILE) as lock:
            return not try_lock(lock, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _launch(home: Home, env: dict[str, str] | None, patience_s: float) -> None:
    import subprocess

    with open(home.logs / "supervisor.log", "ab") as log:
        try:
            # The supervisor closes its stdout when it is up. Before that, it can only print why it is not.
            launched = subprocess.run(
                home.command(SUPERVISOR, "--detach"),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env=env,
                timeout=patience_s,
            )
        except subprocess.TimeoutExpired:
            raise Unavailable(f"the stack has not started yet; see `pom doctor` and {log.name}") from None
    if not status(home):
        reason = os.fsdecode(launched.stdout).strip()
        raise PomeloError(reason or f"the stack did not start; see {log.name}")


def _end_unsupervised(home: Home) -> None:
    """Run a supervisor only to end what a killed one has left."""
    import subprocess

    done = subprocess.run(home.command(SUPERVISOR, "--down"), stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise PomeloError(os.fsdecode(done.stdout or done.stderr).strip())


def _pause_until(deadline: float, failure: str) -> None:
    if time.monotonic() > deadline:
        raise PomeloError(f"{failure}; see `pom logs supervisor`")
    time.sleep(0.01)


# What ails the stack


def check(home: Home) -> None:
    """Raise what keeps the local stack from working, as far as that shows from outside."""
    disk = os.statvfs(home.path)
    if disk.f_bavail * disk.f_frsize < MIN_FREE_BYTES:
        raise PomeloError(f"the disk of {home.path} is full; free some space")
    stuck = name_stuck(home)
    if stuck:
        raise PomeloError(stuck)
    error = failing(home)
    if error:
        raise error


def failing(home: Home, among: Collection[str] | None = None) -> PomeloError | None:
    """Return an error that names the most basic of the processes that die as they start, if any does."""
    try:
        found = status(home, 2) or {}
    except rpc.NoAnswer:
        return None
    names = [name for name in found.get("failing", []) if among is None or name in among]
    if not names:
        return None
    return PomeloError(f"the {names[-1]} keeps dying; see `pom logs {names[-1]}`")


def stopped(home: Home) -> dict[str, int]:
    """Return the pids, by name, of the stack's processes that a signal has stopped."""
    pids = {name: process.pid for name, process in recorded_processes(home).items()}
    return {name: pid for name, pid in pids.items() if platform.is_stopped(pid)}


def name_stuck(home: Home) -> str | None:
    """Return a message that says which processes cannot answer and what to do. None of them is asked."""
    try:
        found = stopped(home)
        api = recorded_processes(home).get("api")
    except OSError:  # this process is out of files itself
        return None
    if found:
        names = " and the ".join(found)
        pids = " ".join(map(str, found.values()))
        verb = "is" if len(found) == 1 else "are"
        return f"the {names} {verb} stopped by a signal; run `kill -CONT {pids}`"
    if api and platform.is_out_of_files(api.pid):
        return "the api is at its limit of open files; raise `ulimit -Hn`, then run `pom down` and `pom up`"
    return None


# What the supervisor records on disk


def record_state(
    home: Home,
    home_id: str,
    ports: dict[str, int],
    running: "dict[str, psutil.Process]",
    anchor: "psutil.Process | None",
) -> None:
    """Write down the calling supervisor's ports and processes, to be found when it is killed or hangs."""
    import psutil

    state = {
        "home_id": home_id,
        "ports": ports,
        "processes": {name: _pid_and_start(process) for name, process in running.items()},
        "supervisor": _pid_and_start(psutil.Process()),
    }
    if anchor:
        state["anchor"] = _pid_and_start(anchor)
    write_private(home.path / STATE_FILE, json.dumps(state))


def recorded_state(home: Home) -> dict[str, Any]:
    """Return what `record_state` last wrote."""
    try:
        return dict(json.loads((home.path / STATE_FILE).read_text()))
    except (FileNotFoundError, ValueError):  # a power cut can leave it empty
        return {}


def recorded_processes(home: Home) -> "dict[str, psutil.Process]":
    """Return the recorded processes that still live, by name, the supervisor included. None of them is asked."""
    from pomelo.core import processes

    state = recorded_state(home)
    records = dict(state.get("processes", {}))
    if "supervisor" in state:
        records["supervisor"] = state["supervisor"]
    living = {}
    for name, (pid, started) in records.items():
        process = processes.find(pid, started, state.get("home_id"))
        if process:
            living[name] = process
    return living


def recorded_anchor(home: Home) -> "psutil.Process | None":
    """Return the host's parent process (see workers/supervisor/anchor.py), if it still lives."""
    from pomelo.core import processes

    state = recorded_state(home)
    if "anchor" not in state:
        return None
    pid, started = state["anchor"]
    if platform.command_line(pid) != processes.ANCHOR_COMMAND_LINE:
        return None
    return processes.find(pid, started, state["home_id"])


def recorded_status(home: Home) -> dict[str, Any]:
    """Return the part of `status` that is known while the supervisor does not answer."""
    pids = {name: process.pid for name, process in recorded_processes(home).items()}
    supervisor_pid = pids.pop("supervisor", None)
    listed = [{"name": name, "pid": pid} for name, pid in pids.items()]
    return {"supervisor_pid": supervisor_pid, "processes": listed}


def mark_as_scratch(home: Home) -> None:
    """Make the home that of a stack which may be nested in another, and which ends when this process does."""
    import psutil

    home.scratch_mark.write_text(json.dumps(_pid_and_start(psutil.Process())))


def scratch_owner(home: Home) -> "psutil.Process | None":
    """Return the process that `mark_as_scratch` recorded, if it still lives."""
    from pomelo.core import processes

    try:
        return processes.find(*json.loads(home.scratch_mark.read_text()))
    except (FileNotFoundError, ValueError):
        return None


def _pid_and_start(process: "psutil.Process") -> tuple[int, float]:
    return process.pid, process.create_time()


# The supervisor's vault


def stash(home: Home, secrets: Secrets) -> str:
    """Leave secrets in the memory of this node's supervisor, and return a reference that is safe to store."""
    return _call_vault(home, lambda supervisor: supervisor.stash(secrets))


def stash_given(
    home: Home,
    env: dict[str, str] | None,
    mcp_config: dict[str, Any] | None = None,
    settings: dict[str, Any] | None = None,
) -> str | None:
    """Stash what a caller has given. Returns None if there is nothing to keep."""
    given = Secrets()
    if env:
        given["env"] = env
    if mcp_config:
        given["mcp_config"] = mcp_config
    if settings:
        given["settings"] = settings
    if not given:
        return None
    return stash(home, given)


def fetch(home: Home, reference: str | None) -> Secrets:
    """Return the secrets that were stashed under the reference. They are empty on any other node, and after `down`."""
    if not reference:
        return {}
    return _call_vault(home, lambda supervisor: supervisor.fetch(reference))


def environment(home: Home, reference: str | None) -> dict[str, str]:
    """Return the variables that a local caller stashed as `env`, else this node's own."""
    return fetch(home, reference).get("env") or dict(os.environ)


def _call_vault(home: Home, call: Callable[[SupervisorClient], T]) -> T:
    """Make the call, however long it takes. Nothing else watches over a supervisor, so a silent one is revived."""
    while True:
        try:
            return call(SupervisorClient(home, STOPPED_S))
        except rpc.NoAnswer:
            revive_supervisor(home)
