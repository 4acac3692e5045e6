"""The Celery app. The reasons for its settings are in docs/design.md."""

import re
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from celery import Celery

from pomelo.core.settings import Home
from pomelo.store.queue import queues

SOCKET_S = 5


def celery_url(url: str) -> str:
    """Return `POM_REDIS_URL` in the form in which Celery reads it as redis-py does."""
    if url.startswith("unix://"):  # Celery has other names for the scheme and for the database
        url = url.replace("unix://", "redis+socket://", 1)
        return re.sub(r"([?&])db=", r"\1virtual_host=", url)
    parts = urlsplit(url)
    query = dict(parse_qsl(parts.query))
    if "db" in query:  # kombu reads the database only from the path
        parts = parts._replace(path=f"/{query.pop('db')}")
    if parts.scheme == "rediss":
        # Without this kombu does not verify the server, and the result backend refuses the URL.
        query.setdefault("ssl_cert_reqs", "required")
    return parts._replace(query=urlencode(query, quote_via=quote)).geturl()


def _settings() -> dict[str, Any]:
    url = celery_url(Home.find().redis_url)
    return {
        "broker_url": url,
        "result_backend": url,
        "task_default_queue": queues.SHARED,
        "task_acks_late": True,
        "worker_prefetch_multiplier": 1,
        "worker_send_task_events": True,
        "worker_hijack_root_logger": False,
        "redis_socket_timeout": SOCKET_S,
        "result_backend_always_retry": True,
        "result_backend_max_sleep_between_retries_ms": 500,
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "broker_channel_error_retry": True,
        "worker_enable_prefetch_count_reduction": False,
        "worker_cancel_long_running_tasks_on_connection_loss": False,
        "broker_transport_options": {
            # Without these three, a connection that is dropped in silence leaves a worker deaf for minutes or for good.
            "socket_timeout": SOCKET_S,
            "socket_connect_timeout": SOCKET_S,
            "health_check_interval": 3,
            "visibility_timeout": 15,
            "unacked_restore_interval": 5,
            "unacked_restore_throttle": 1,
            "unacked_mutex_expire": 5,  # a worker that dies with this lock stops all redelivery until then
        },
    }


# Not the current app, so that importing Pomelo leaves a user's own Celery app alone.
app = Celery("pomelo", set_as_current=False)
app.add_defaults(_settings)
