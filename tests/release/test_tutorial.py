"""The tutorial's commands print what it shows. In its output, `...` stands for any text."""

import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import psutil
from markdown_it import MarkdownIt

from pomelo.testing.sandbox import Project, Sandbox
from pomelo.testing.script import tool

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
WRONG = "\n\ndef discount(price, percent):\n    return price * percent / 100\n"
ITS_TEST = "from prices import discount\n\nassert discount(200, 10) == 180\n"


def script(model):
    read = tool("Read", file_path="prices.py")
    model.on("^What does", read, "::say It has one function, total(), which adds up a list of prices.")
    model.on("^Run the tests", tool("Bash", command="python3 -m unittest"), "::say The one test passes.")
    add = tool("Write", file_path="prices.py", content=f"def total(prices):\n    return sum(prices)\n{WRONG}")
    model.on("^Add discount", read, add, tool("Write", file_path="test_discount.py", content=ITS_TEST))
    mend = tool("Edit", file_path="prices.py", old_string="* percent", new_string="* (100 - percent)")
    model.on("^The check failed", mend)
    model.on("^Review this change", "::say VERDICT: APPROVE")
    model.on("^Write a README", tool("Write", file_path="README.md", content="total() and discount()\n"))


def pattern(shown):
    parts = [re.escape(part) for part in shown.strip().split("...")]
    any_text = ".*".join(parts).replace(".*\\\n", ".*")
    return re.sub(r"\b[0-9a-f]{12}\b", "[0-9a-f]{12}", any_text)


def run(project, command):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with ExitStack() as afterwards:
        if command.startswith("pom fleet submit"):  # the page shows the tickets before the worker has placed one
            worker = psutil.Process(project.sandbox.pid("worker"))
            worker.suspend()
            afterwards.callback(worker.resume)
        return subprocess.run(command, shell=True, cwd=project.path, env=project.sandbox.env, **options).stdout


def test_the_tutorial_prints_what_it_shows():
    with Sandbox({"POM_NODE": "laptop", "POM_FLOWER_PORT": "off"}) as sandbox:
        script(sandbox.model)
        project = Project(sandbox, sandbox.user_home / "shop")
        for block in MarkdownIt().parse(PAGE.read_text()):
            language, _, name = block.info.partition(" title=")
            if name:
                project.write({name: block.content})
            if language != "console":
                continue
            for entry in re.split(r"^\$ ", block.content, flags=re.M)[1:]:
                command, _, shown = entry.partition("\n")
                printed = run(project, command)
                assert re.fullmatch(pattern(shown), printed.strip(), re.S), f"$ {command}\n{printed}"
        assert project.git("log", "--format=%s", "-1").startswith("readme: ")
