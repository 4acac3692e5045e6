"""What the fleet's tests share."""

import json
import subprocess

from pomelo.store.connection import Store
from pomelo.testing import standin
from pomelo.testing.sandbox import eventually
from pomelo.testing.script import tool
from tests.support import bash, reach

ASKS = bash('python -c \'open("ran.txt", "w")\'')  # needs an approval


def write(name, content="text\n"):
    return tool("Write", file_path=name, content=content)


def ticket(name, *steps, **fields):
    return {"id": name, "prompt": "\n".join([f"Ticket {name}", *(steps or [write(f"{name}.txt")])]), **fields}


def light(name, command=None, **fields):
    """A ticket for the stand-in, where a stack has that beside Claude Code. Its one tool is Bash."""
    return ticket(name, bash(command or f"echo text > {name}.txt"), model=standin.MODEL, **fields)


def until(path):
    """A shell command that ends once the file exists."""
    return f"until [ -e {path} ]; do sleep 0.1; done"


def run(project, *tickets, **options):
    return finish(project, project.client.fleet.submit(tickets, **options).batch)


def finish(project, batch):
    status = project.client.fleet.wait(batch, timeout=90)
    assert status.finished, status.model_dump_json(indent=1)
    return status


def states(status):
    return {found.id: found.state for found in status.tickets}


def when(project, name, **fields):
    """The ticket, once it has these values."""

    def look():
        found = project.client.fleet.status(name)[name]
        return found if all(getattr(found, field) == value for field, value in fields.items()) else None

    return eventually(look, 40)


def says(project, batch, words):
    eventually(lambda: words in "".join(project.client.fleet.status(batch).notices), 60)


def in_tool(project, name):
    reach(project, eventually(lambda: when(project, name).handle, 40), "tool_use")


def files(project, revision):
    return set(project.git("ls-tree", "-r", "--name-only", revision).split("\n")) - {"README.md", "pom.yml"}


def turns(project, found):
    return project.client.read(found.handle, since=1).turns


def turn_counts(project, status):
    return {found.id: len(turns(project, found)) for found in status.tickets if found.handle}


def save(project, *tickets):
    path = project.sandbox.root / f"{project.path.name}.json"
    path.write_text(json.dumps(tickets))
    return str(path)


def follow_fix(project, found):
    """Runs the command that the ticket shows, as a person would."""
    return subprocess.run(found.fix, shell=True, cwd=project.path, env=project.sandbox.env, capture_output=True)


def with_remote(project, folder):
    """Returns a function that lists its branches."""
    project.git("init", "-q", "--bare", str(folder))
    project.git("remote", "add", "origin", str(folder))
    return lambda: project.git("-C", str(folder), "for-each-ref", "--format=%(refname:short)").split()


def needs_a_registry(is_down):
    """The files of a project whose set-up cannot reach its registry while that shell condition holds."""
    setup = f"if {is_down}; then echo 'curl: (6) Could not resolve host: registry.example'; exit 6; fi"
    return {"pom.yml": json.dumps({"workspace": {"setup": setup}})}


def store_of(sandbox):
    return Store(sandbox.env.get("POM_REDIS_URL") or f"unix://{sandbox.home.socket('redis')}")
