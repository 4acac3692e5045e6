"""Files on their way from a task to the API that asked for them, which may be on another node.

They do not travel in the task's result, which Celery would keep for a day.
"""

from pomelo.core.errors import PomeloError, Unavailable
from pomelo.store import keys
from pomelo.store.connection import Store

TTL_S = 300


def leave(store: Store, transfer_id: str, text: str) -> None:
    """Store a file's text for `collect`, under an id that the caller of the task chose. It expires if nobody does."""
    store._redis.set(keys.transfer(transfer_id), text, ex=TTL_S)


def collect(store: Store, transfer_id: str, if_lost: PomeloError | None = None) -> str:
    """Return the text that a task left, and delete it. If it is gone, raise `if_lost` or else Unavailable."""
    text: str | None = store._redis.getdel(keys.transfer(transfer_id))
    if text is None:
        raise if_lost or Unavailable("a file was lost on its way from its node; try again")
    return text
