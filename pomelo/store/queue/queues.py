"""The names of the Celery queues."""

SHARED = "pomelo"  # every node's worker takes tasks from this one


def of_node(node: str) -> str:
    """Return the queue of the quick tasks that must run on one node, such as sends."""
    return f"pomelo.{node}"


def slow(node: str) -> str:
    """Return the queue of a node's slow worker. Checkouts, tickets and scenario runs go there, not to hold up sends."""
    return f"pomelo.{node}.slow"


def node_of_slow(queue: str) -> str | None:
    """Return the node whose slow queue this is, or None for any other queue."""
    node = queue.removeprefix(f"{SHARED}.").removesuffix(".slow")
    if node and queue == slow(node):
        return node
    return None
