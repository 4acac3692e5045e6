"""The stacks on which faults are tested, and a look at their tasks."""

import json

from pomelo.agents import registry
from pomelo.store import keys
from pomelo.testing.sandbox import Sandbox
from tests.agents.fake_stack import PACKAGE_FOLDER

NO_FLOWER = {"POM_FLOWER_PORT": "off"}
WITH_FAKE = {"PYTHONPATH": str(PACKAGE_FOLDER)}
ON_FAKE = {**WITH_FAKE, registry.DEFAULT_VARIABLE: "fake"}
PATIENCE_S = 90  # for what is sure to come, but only after processes have started


def light_sandbox(**env):
    """A stack without Flower whose default agent is the fake. Claude Code, where it is asked for, has its retries."""
    return Sandbox({**NO_FLOWER, **ON_FAKE, **env}, retries=True)


def start_claude(project):
    """Starts the real Claude Code as `work/claude`, allowed to use Bash, and returns that handle."""
    return project.client.start("work", agent="claude", allowed_tools=["Bash"]).session.handle


def parked_tasks(store):
    """The names of the tasks that are parked."""
    records = [store._redis.hgetall(keys.job(task_id)) for task_id in store._redis.zrange(keys.JOBS, 0, -1)]
    return [json.loads(record["message"])["headers"]["task"] for record in records if record.get("state") == "parked"]
