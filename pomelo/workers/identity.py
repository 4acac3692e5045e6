"""Who a process is, by where it runs and never by what its environment claims."""

from pomelo.core import platform, processes
from pomelo.core.errors import not_an_operator
from pomelo.core.settings import Home
from pomelo.runner import keeper
from pomelo.runner.command import COMMAND_MARK


def ancestry(pid: int) -> list[int]:
    """A caller whose line breaks while it is read is refused, since it may be anyone."""
    for _ in range(3):  # an ancestor that exits meanwhile only changes the line
        try:
            return list(platform.lineage(pid))
        except ProcessLookupError:
            continue
    raise not_an_operator()


def orphan_mark(line: list[int]) -> str | None:
    """Where orphans cannot be adopted: the mark of a caller whose oldest ancestor has it too."""
    if platform.LINUX:
        return None
    oldest = next((pid for pid in reversed(line) if pid > 1), line[0])
    return processes.variable(oldest, processes.AGENT_MARK) or processes.variable(oldest, COMMAND_MARK)


def is_inside(line: list[int], home: Home) -> bool:
    """Whether the stack ran it: an agent, a check, a policy, or anything that those started."""
    if any(Home.served_by(pid) == str(home.path) or _is_keeper(pid, home) for pid in line):
        return True
    return bool(orphan_mark(line))


def _is_keeper(pid: int, home: Home) -> bool:
    """Whether it keeps a command of that stack. It can outlive both the worker and the supervisor that it had."""
    if platform.command_line(pid)[-1:] != [keeper.__name__]:
        return False
    return processes.variable(pid, processes.STACK_MARK) == home.id
