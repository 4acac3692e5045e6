"""The manual is true: its `sh` and `python` blocks run in order, and a block with `title=NAME` is that file."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from pomelo.testing.sandbox import Sandbox

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
RUNNERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


def follow(page, project):
    ran = 0
    for block in (token for token in MarkdownIt().parse((ROOT / page).read_text()) if token.type == "fence"):
        language, _, name = block.info.partition(" title=")
        command = [*RUNNERS[language], block.content] if language in RUNNERS else None
        if name:
            project.write({name: block.content})
            command = [sys.executable, "-m", "pytest", "-q", name] if name.startswith("test_") else None
        if command and "scripts/" not in block.content:  # those run these very tests
            done = subprocess.run(command, cwd=project.path, env=project.sandbox.env, capture_output=True, text=True)
            assert done.returncode == 0, f"{block.content}\n{done.stdout}\n{done.stderr}"
            ran += 1
    return ran


@pytest.mark.parametrize("page", ["README.md", "docs/agents.md", "docs/policy.md", "docs/reference.md"])
def test_a_page_can_be_followed(pomelo_projects, page):
    assert follow(page, pomelo_projects(trusted=False))


def test_the_page_on_operating_can_be_followed():
    with Sandbox({"POM_FLOWER_PORT": "off"}) as sandbox:
        assert follow("docs/operating.md", sandbox.project())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], anchor
