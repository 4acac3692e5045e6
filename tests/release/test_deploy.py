"""No container engine is needed: the files are validated by their tools, and their commands are run directly."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import yaml

from pomelo import Client
from pomelo.testing.proxy import free_port
from pomelo.testing.sandbox import Sandbox, eventually
from tests.support import bash, calls, reply

DEPLOY = Path(__file__).parents[2] / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yml").read_text())["services"]
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
PATIENCE_S = 90


@contextmanager
def running(command, env, folder):
    with subprocess.Popen(
        command, env=env, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0


def succeeds(line, env):
    return subprocess.run(line, shell=True, env=env, capture_output=True).returncode == 0


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def unit(name):
    return (DEPLOY / "systemd" / name).read_text().replace("/opt/pomelo", sys.prefix)


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_the_compose_file_is_valid(tmp_path):
    env = {"PATH": "/usr/bin:/bin", "POM_PROJECTS": "git@example.com:app.git", "SECRETS_DIR": str(tmp_path)}
    command = [shutil.which("docker-compose"), "-f", DEPLOY / "compose.yml", "config"]
    resolved = yaml.safe_load(subprocess.run(command, env=env, check=True, capture_output=True).stdout)
    assert resolved["services"].keys() == {"redis", "node", "flower"}


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.parametrize("name", ["pomelo-node.service", "pomelo-flower.service"])
def test_a_unit_is_valid(tmp_path, name):
    (tmp_path / name).write_text(unit(name))
    done = subprocess.run(["systemd-analyze", "verify", tmp_path / name], capture_output=True, text=True)
    assert done.returncode == 0 and name not in done.stderr, done.stderr


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
def test_every_alert_fires_when_it_should_and_not_before():
    done = subprocess.run(["promtool", "test", "rules", DEPLOY / "alerts.test.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    cases = yaml.safe_load((DEPLOY / "alerts.test.yml").read_text())["tests"]
    fired = {look["alertname"] for case in cases for look in case.get("alert_rule_test", []) if "exp_alerts" in look}
    assert fired == set(re.findall(r"- alert: (\w+)", (DEPLOY / "alerts.yml").read_text()))


@pytest.mark.parametrize("name", ["redis_password", "pom_token"])
def test_the_entry_point_names_a_secret_that_is_empty(tmp_path, name):
    for secret in ("redis_password", "pom_token"):
        (tmp_path / secret).write_text("\n" if secret == name else "secret\n")
    env = {"PATH": os.defpath, "HOME": str(tmp_path), "SECRETS": str(tmp_path)}
    done = subprocess.run([DEPLOY / "entrypoint.sh", "true"], env=env, capture_output=True, text=True)
    assert done.returncode == 1 and f"{name} is missing, empty" in done.stderr


@pytest.mark.skipif(not shutil.which("flock"), reason="needs flock")
def test_a_new_container_takes_over_the_folder_of_one_that_has_gone(tmp_path):
    for secret in ("redis_password", "pom_token"):
        (tmp_path / secret).write_text("secret\n")
    assert SERVICES["node"]["volumes"] == [f"nodes:{SERVICES['node']['environment']['NODE_FOLDERS']}"]
    script = 'for place in state .claude; do echo "$0" >> "$HOME/$place/names"; done; echo; exec cat'

    def container(name):
        (home := tmp_path / name).mkdir(exist_ok=True)
        env = {"PATH": os.environ["PATH"], "HOME": home, "SECRETS": tmp_path, "NODE_FOLDERS": tmp_path / "nodes"}
        env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), env["PATH"]])
        command = [DEPLOY / "entrypoint.sh", "sh", "-c", script, name]
        process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert process.stdout.readline()
        return process

    def names(home):
        return [(tmp_path / home / place / "names").read_text().split() for place in ("state", ".claude")]

    with container("first"), container("second"):
        assert names("second") == [["second"]] * 2
    with container("third"):
        assert names("third") == [["first", "third"]] * 2
    for place in ("state", ".claude"):
        (tmp_path / "older" / place).mkdir(parents=True)
    with container("older"):
        assert names("older") == [["older"]] * 2


def test_the_commands_of_the_compose_file_and_the_units_make_a_cluster(tmp_path):
    for name, secret in {"redis_password": 'p@ss/"wo\\rd" $x\n', "pom_token": "the-token\n"}.items():
        (tmp_path / name).write_text(secret)
    port, api_port = free_port(), free_port()
    shared = {"SECRETS": str(tmp_path), "REDIS_BIND": "127.0.0.1", "REDIS_PORT": str(port)}
    shared["REDIS_ADDRESS"] = f"127.0.0.1:{port}"
    with ExitStack() as started:
        laptop = started.enter_context(Sandbox())
        project = laptop.project()

        def node(command, **variables):
            box = started.enter_context(Sandbox({**shared, **variables}, laptop.model))
            for name in (".claude.json", ".gitconfig"):
                (box.user_home / name).unlink()
            started.enter_context(running([DEPLOY / "entrypoint.sh", *command], box.env, box.root))
            return box

        redis_env = {**laptop.env, **shared}
        started.enter_context(
            running([word.replace("$$", "$") for word in SERVICES["redis"]["command"]], redis_env, tmp_path)
        )
        eventually(
            lambda: succeeds(SERVICES["redis"]["healthcheck"]["test"][1].replace("$$", "$"), redis_env), PATIENCE_S
        )
        flower = node(SERVICES["flower"]["command"], POM_API_PORT=str(api_port))
        worker = node(json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.M)[1]), POM_PROJECTS=f"file://{project.path}")
        eventually(lambda: is_listening(api_port), PATIENCE_S)  # it costs far less than the health check
        eventually(lambda: succeeds(re.search(r"^ +CMD (.*)", DOCKERFILE, re.M)[1], flower.env), PATIENCE_S)

        def start_of(name):
            return shlex.split(re.search(r"^ExecStart=(.*)", unit(name), re.M)[1])

        assert start_of("pomelo-node.service")[1:] == ["node"]
        assert start_of("pomelo-flower.service")[1:] == SERVICES["flower"]["command"][1:]

        client = Client(project.path, url=f"http://127.0.0.1:{api_port}", token="the-token")

        def has_its_project():
            return any(check["name"].startswith("repo-") for check in client.post("/v1/node/doctor", {})["checks"])

        eventually(lambda: any(node["offered"] for node in client.post("/v1/node/ls", {})["nodes"]), PATIENCE_S)
        eventually(has_its_project, PATIENCE_S)
        client.start("work", trust=True, allowed_tools=["Bash"])
        reload = shlex.split(re.search(r"^ExecReload=(.*)", unit("pomelo-node.service"), re.M)[1])
        reply(subprocess.run([*reload, "--json"], env=worker.env, capture_output=True, text=True))
        committed = client.ask("work/claude", bash("git commit -q --allow-empty -m x && git log -1 --format=%an"))
        assert calls(committed.result)[0].result == "Pomelo"
        assert (
            reply(flower.pom("status", "--json"))["flower_url"]
            and not reply(worker.pom("status", "--json"))["flower_url"]
        )
