"""The job queue. Only this package knows the internals of Celery and kombu."""
