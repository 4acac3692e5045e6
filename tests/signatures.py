"""A user's program that runs Celery signatures against a sandbox, one Python expression at a time."""

import json
import subprocess
import sys

from pomelo.store import keys
from pomelo.store.connection import Store
from pomelo.testing.sandbox import eventually

PROGRAM = """
import json, os, sys
from celery import chain, chord
from pomelo import tasks

for line in sys.stdin:
    folder, expression = json.loads(line)
    os.chdir(folder)
    running = eval(expression).delay()
    print(json.dumps(running.id), flush=True)
    try:
        outcome = running.get(timeout=120)
    except Exception as error:
        outcome = {"raised": type(error).__name__, "error": getattr(error, "code", None), "message": str(error)}
    print(json.dumps(outcome), flush=True)
"""


class Signatures:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.program = subprocess.Popen(
            [sys.executable, "-Pc", PROGRAM], env=sandbox.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def begin(self, project, expression):
        """Returns the id of the task whose result `result` gives."""
        print(json.dumps([str(project.path), expression]), file=self.program.stdin, flush=True)
        return self.result()

    def result(self):
        """What the task returned, or `raised`, `error` and `message`."""
        return json.loads(self.program.stdout.readline())

    def run(self, project, expression):
        self.begin(project, expression)
        return self.result()

    def seconds_until_due(self, task_id):
        """The deadline of a task, once it is parked."""
        store = Store(self.sandbox.home.redis_url)

        def due_ms():
            state, due = store._redis.pipeline().hget(keys.job(task_id), "state").zscore(keys.JOBS, task_id).execute()
            return state == "parked" and due

        return (eventually(due_ms) - store.now_ms()) / 1000

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.program.kill()
        self.program.communicate()
