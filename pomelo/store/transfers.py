"""Content that a task hands to its caller outside its result, which Celery keeps for a day."""

from pomelo.core.errors import Unavailable
from pomelo.store import keys
from pomelo.store.connection import Store

TTL_S = 300


def leave(store: Store, parcel_id: str, text: str) -> None:
    store.redis.set(keys.parcel(parcel_id), text, ex=TTL_S)


def collect(store: Store, parcel_id: str) -> str:
    if (text := store.redis.getdel(keys.parcel(parcel_id))) is None:
        raise Unavailable("a file was lost on its way from its node; try again")
    return str(text)
