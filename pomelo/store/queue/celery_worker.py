"""Running a Celery worker, and the changes to Celery and kombu that Pomelo needs in it."""

from celery.worker import state


def is_revoked(task_id: str) -> bool:
    """Return whether this worker has been told to revoke the task."""
    return task_id in state.revoked
