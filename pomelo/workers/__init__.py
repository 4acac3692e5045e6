"""A node's processes: the supervisor, the Celery workers and the host of the terminals."""
