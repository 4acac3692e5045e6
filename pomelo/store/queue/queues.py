"""The names of the Celery queues."""

SHARED = "pomelo"  # every node's worker takes tasks from this one


def of_node(node: str) -> str:
    """Return the queue of the quick tasks that must run on one node, such as sends."""
    return f"pomelo.{node}"


def slow(node: str) -> str:
    """Return the queue of a node's slow worker. Checkouts, tickets and scenario runs go there, not to hold up sends."""
    return f"pomelo.{node}.slow"
