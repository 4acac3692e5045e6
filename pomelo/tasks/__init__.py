"""The Celery tasks. `start`, `send`, `wait`, `ask`, `interrupt` and `stop` also serve as signatures:

    chain(tasks.send.s("feat-login/claude", "Add tests"), tasks.wait.s()).delay().get()

Workers import every module of this package.
"""

from pomelo.store.queue.celery_app import app
from pomelo.tasks.agents import ask, interrupt, send, start, stop, wait

__all__ = ["app", "ask", "interrupt", "send", "start", "stop", "wait"]
