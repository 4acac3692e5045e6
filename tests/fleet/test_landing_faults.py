"""A ticket lands once, whatever is killed or lost."""

import os

import pytest

from pomelo.testing.sandbox import eventually
from tests.agents import fake_stack
from tests.fleet.helpers import files, finish, run, ticket, until, write
from tests.support import kill, prompts


@pytest.fixture(scope="module")
def sandbox():
    with fake_stack.sandbox() as sandbox:
        sandbox.env["POM_FLOWER_PORT"] = "off"
        yield sandbox


@pytest.fixture
def project(sandbox):
    sandbox.model.reset()
    project = sandbox.project()
    assert run(project, ticket("a"), ticket("b")).ok
    return project


def assert_landed_once(project, batch, branch):
    status = finish(project, batch)
    assert status.ok and len(prompts(project)) == 2 and files(project, branch) == {"a.txt", "b.txt"}
    assert set(project.git("rev-list", "--min-parents=1", branch).split()) == {found.landed for found in status.tickets}


def test_the_worker_is_killed_in_the_check_and_again_once_the_branch_has_moved(project, tmp_path):
    def held_once(name):
        return f"[ -e {tmp_path}/{name} ] || {{ touch {tmp_path}/{name}; {until(tmp_path / 'never')}; }}"

    has_moved = f'[ "$1 $PWD" = "committed {project.path}" ] && grep -q heads/target'
    hook = f"#!/bin/sh\nif {has_moved}; then {held_once('moved')}; fi\n"
    project.write({".git/hooks/reference-transaction": hook})
    batch = project.client.fleet.land(onto="target", check=held_once("checking")).batch
    for moment in ("checking", "moved"):
        eventually((tmp_path / moment).exists, 90)
        kill(project.sandbox, "scenario-worker")
    assert_landed_once(project, batch, "target")


def test_redis_loses_the_record_of_a_landing(project, tmp_path):
    batch = project.client.fleet.land(onto="main", check=f"touch {tmp_path}/in; {until(tmp_path / 'go')}").batch
    eventually((tmp_path / "in").exists, 60)
    (log,) = project.sandbox.home.path.glob("redis/**/*.incr.aof")
    size = log.stat().st_size
    (tmp_path / "go").touch()
    assert finish(project, batch).ok and project.pom("down").returncode == 0
    os.truncate(log, size)
    assert project.pom("up").returncode == 0
    assert_landed_once(project, batch, "main")


def test_the_worker_is_killed_while_a_follower_merges_and_while_its_agent_resolves(sandbox, tmp_path):
    sandbox.model.reset()
    project = sandbox.project({".gitattributes": "same.txt merge=held\n"})
    hold_once = f"[ -e {tmp_path}/merging ] || {{ touch {tmp_path}/merging; {until(tmp_path / 'never')}; }}"
    in_a_checkout = f'[ -e a.txt -o -e b.txt ] && [ "$PWD" != {project.path} ]'
    project.git("config", "merge.held.driver", f"if {in_a_checkout}; then {hold_once}; fi; git merge-file %A %O %B")
    project.model.on("these files have conflicts", f"::until {tmp_path}/go", write("same.txt", "a\nb\n"))
    rivals = [ticket(name, write("same.txt", f"{name}\n"), write(f"{name}.txt")) for name in "ab"]
    batch = project.client.fleet.submit([*rivals, ticket("c", after="a, b")]).batch

    eventually((tmp_path / "merging").exists, 60)
    kill(sandbox, "scenario-worker")
    eventually(lambda: len(prompts(project)) == 3, 90)
    kill(sandbox, "scenario-worker")
    (tmp_path / "go").touch()
    assert finish(project, batch).ok and len(prompts(project)) == 4

    assert project.client.fleet.land(batch, onto="main").batch == batch
    status = finish(project, batch)
    assert status.ok, [found.reason for found in status.tickets]
    assert project.git("show", "main:same.txt") == "a\nb"
    assert files(project, "main") >= {"a.txt", "b.txt", "c.txt"}
    assert set(project.git("rev-list", "--min-parents=1", "main").split()) == {found.landed for found in status.tickets}
