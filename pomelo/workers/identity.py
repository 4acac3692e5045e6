"""Who a process is, by where it runs and never by what its environment claims."""

from pomelo.core import platform, processes
from pomelo.core.errors import not_an_operator
from pomelo.core.settings import Home
from pomelo.runner import keeper, pooled_keeper
from pomelo.runner.command import COMMAND_MARK


def ancestry(pid: int) -> list[int]:
    """Return the pid, its parent's and so on. A caller that goes away meanwhile is refused, since it may be anyone."""
    for _ in range(3):  # an ancestor that exits meanwhile only changes the ancestry
        try:
            return list(platform.lineage(pid))
        except ProcessLookupError:
            continue
    raise not_an_operator()


def orphan_mark(ancestry: list[int]) -> str | None:
    """Return the agent's or command's mark that a caller's oldest ancestor has, where orphans cannot be adopted."""
    if platform.LINUX:
        return None
    oldest = next((pid for pid in reversed(ancestry) if pid > 1), ancestry[0])
    return processes.variable(oldest, processes.AGENT_MARK) or processes.variable(oldest, COMMAND_MARK)


def is_inside(ancestry: list[int], home: Home) -> bool:
    """Return whether the stack ran the caller: it is an agent, a check, a policy, or anything that those started."""
    for pid in ancestry:
        if Home.served_by(pid) == str(home.path) or _holds_orphans_of(pid, home):
            return True
    return bool(orphan_mark(ancestry))


def _holds_orphans_of(pid: int, home: Home) -> bool:
    """Return whether the process is a keeper or the anchor of that stack. Either can outlive the rest of it."""
    words = platform.command_line(pid)
    is_keeper = words[-1:] in ([keeper.__name__], [pooled_keeper.__name__])
    if not is_keeper and words != processes.ANCHOR_COMMAND_LINE:
        return False
    return processes.variable(pid, processes.STACK_MARK) == home.id
