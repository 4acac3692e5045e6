"""What a release stored opens whole. `format-1.json` is a Redis as 0.1.0 left it, with its folder as SANDBOX."""

import json
from pathlib import Path

import pytest

from pomelo.core.errors import PomeloError
from pomelo.store import keys
from pomelo.store.change import Change
from pomelo.store.connection import Store
from pomelo.store.queue import jobs, queues
from pomelo.testing.sandbox import Sandbox, eventually


def test_format_1_opens_with_its_turns_queue_and_batches():
    with Sandbox({"POM_NODE": "stored", "POM_FLOWER_PORT": "off"}) as sandbox:
        client = sandbox.project({"pom.yml": "session: stored\n"}).client
        client.workspaces()
        store = Store(sandbox.home.redis_url)
        stored = Path(__file__).with_name("format-1.json").read_text().replace("SANDBOX", str(sandbox.root))
        with store._redis.pipeline() as transaction:  # the running stack must not see a part of it
            for command in json.loads(stored):
                transaction.execute_command(*command)
            transaction.execute()

        first, cut_short = client.read("work/claude", since=1).turns
        assert (first.items[0].result, first.text, first.usage.output_tokens) == ("hello", "stored reply", 20)
        assert cut_short.stop_reason == "died"
        assert "Stop" in [line["event"] for line in client.watch("work", from_start=True, timeout=0)]
        assert [(ticket.id, ticket.state) for ticket in client.fleet.status().tickets] == [
            ("one", "done"),
            ("two", "failed"),
        ]
        assert "+content" in client.fleet.diff("one")
        (batch,) = client.scenarios.ls()
        assert [run.status for run in client.scenarios.report(batch.batch).scenarios[0].runs] == ["pass"]

        client.start("work")
        client.wait("work/claude", turn=3, timeout=90)
        assert client.read("work/claude").turns[0].text == "was queued"
        assert client.send("work/claude", "again", key="stored-key").turn == 1

        store._redis.set(keys.FORMAT, "2")
        with pytest.raises(PomeloError, match="format 2; upgrade"):
            store.check()


def test_a_queued_task_that_no_longer_exists_fails_once_and_is_dropped(project):
    project.client.workspaces()
    home = project.sandbox.home
    store = Store(home.redis_url)
    job = jobs.Job("pomelo.gc", queues.slow(home.node), "", {"older_than": 60, "dry_run": False})
    store.commit(job.submit(Change()))

    eventually(lambda: not jobs.is_unfinished(store, job.id))
    with pytest.raises(PomeloError, match="NotRegistered"):
        jobs.outcome(store._redis.get(keys.result(job.id)))
