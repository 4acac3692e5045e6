"""Running a ticket's check and set-up so that they end when the ticket is cancelled or moves."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from pomelo.fleet.driver import Driver
from pomelo.fleet.records import Record
from pomelo.workspaces import shell

WATCH_S = 1


def run(driver: Driver, command: str, group_file: Path) -> shell.Finished:
    """Unlike a set-up, a check leaves no process behind."""
    env = {**driver.env, "POM_TICKET": driver.ticket.id, "POM_WORKSPACE": driver.ticket.workspace}
    env["POM_PROJECT_ROOT"] = driver.workspace.root
    with watched(driver, group_file) as started:
        finished = shell.run(command, driver.workspace.path, env, max(driver.time_left_ms, 1) / 1000, started=started)
        end_leftovers(group_file)
    return finished


@contextmanager
def watched(driver: Driver, group_file: Path) -> Iterator[Callable[[int], None]]:
    """Gives the `started` of `shell.run`."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(WATCH_S):
            now = Record.find(driver.store, driver.record.project, driver.ticket.id)
            if not over.is_set() and (now is None or now.work.stop or now.work.task != driver.work.task):
                end_leftovers(group_file)

    def started(group: int) -> None:
        group_file.write_text(f"{group} {psutil.Process(group).create_time()}")

    end_leftovers(group_file)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield started
    finally:
        over.set()
        group_file.unlink(missing_ok=True)


def end_leftovers(group_file: Path) -> None:
    """A command outlives a worker that is killed. A group's number is not reused while any of it lives."""
    with suppress(FileNotFoundError, ValueError):
        number, began = group_file.read_text().split()
        try:
            ours = abs(psutil.Process(int(number)).create_time() - float(began)) < 2
        except psutil.NoSuchProcess:
            ours = float(began) > psutil.boot_time()
        if ours:
            shell.kill_group(int(number))
        group_file.unlink()
