"""The pub/sub channels on which a `Hub` listens and publishes. A name with `*` in it is a pattern."""

from pomelo.store import keys

ALL_EVENTS = "pom:ws:*:events"
UNUSED = "pom:hub"  # a Hub subscribes to it, so that its connection is never without a channel


def events(project: str, workspace: str) -> str:
    """Return the channel of a workspace's events and live text."""
    return keys.workspace(project, workspace, "events")


def scenario_batch(batch: str) -> str:
    """Return the channel that tells of each result of a batch of scenarios, and of its end."""
    return keys.scenario_batch(batch)


def result(task_id: str) -> str:
    """Return the channel on which Celery publishes a task's result."""
    return keys.result(task_id)


def terminals(node: str) -> str:
    """Return the channel on which a node's host hears from the viewers of its terminals."""
    return keys.node(node, "terminals")


def viewer(viewer_id: str) -> str:
    """Return the channel on which one viewer gets a terminal's output."""
    return f"pom:viewer:{viewer_id}"
