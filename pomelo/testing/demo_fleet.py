"""The demo's fleet: three tickets that land on main, with a check that fails once, a review and a conflict."""

from pomelo.cli import output
from pomelo.testing.sandbox import Project
from pomelo.testing.script import tool

TICKETS = """\
- id: add
  prompt: Write add(a, b) in add.py, and list it in CHANGELOG.md
  check: python -Bc 'from add import add; assert add(2, 3) == 5'
- id: greet
  prompt: Write greet(name) in greet.py, and list it in CHANGELOG.md
  review: true
- id: usage
  prompt: Describe both functions in USAGE.md
  after: [add, greet]
  check: test -f add.py && test -f greet.py
"""
HEADING = "# Changelog\n"
ADD_ENTRY = "- add(a, b) adds two numbers.\n"
GREET_ENTRY = "- greet(name) greets someone.\n"
EXPLANATION = "Both add and greet wrote the changelog's first entry. The second to land went back to its agent."


def run(project: Project) -> None:
    from pomelo.testing.demo import show  # that module imports this one

    _script_agents(project)
    project.write({"tickets.yml": TICKETS})
    _show_output("cat tickets.yml", TICKETS)
    # Without a base, a ticket that starts late would begin on the other's landed work, and have no conflict.
    show(project, "fleet", "submit", "tickets.yml", "--base", "HEAD", "--land", "main", "--wait")
    show(project, "fleet", "diff", "add")
    _show_output("git log --oneline main", project.git("log", "--oneline", "main"))
    _show_output("cat CHANGELOG.md", (project.path / "CHANGELOG.md").read_text())
    output.say("\n", EXPLANATION)


def _script_agents(project: Project) -> None:
    model = project.model
    add = tool("Write", file_path="add.py", content="def add(a, b):\n    return a - b\n")
    model.on("^Write add", add, *_write_changelog(ADD_ENTRY), "::say I wrote add().")
    mend = tool("Edit", file_path="add.py", old_string="a - b", new_string="a + b")
    model.on("^The check failed", mend, "::say I wrote add(), which returns the sum.")
    greet = tool("Write", file_path="greet.py", content='def greet(name):\n    return f"Hi {name}"\n')
    model.on("^Write greet", greet, *_write_changelog(GREET_ENTRY), "::say I wrote greet().")
    model.on("^Review this change", r"::say It does what the ticket asks.\nVERDICT: APPROVE")
    model.on("^Your work cannot land", *_write_changelog(ADD_ENTRY + GREET_ENTRY), "::say I kept both entries.")
    usage = tool("Write", file_path="USAGE.md", content="add(a, b) adds. greet(name) greets.\n")
    model.on("^Describe", usage, "::say I described both functions.")


def _write_changelog(entries: str) -> list[str]:
    return [tool("Read", file_path="CHANGELOG.md"), tool("Write", file_path="CHANGELOG.md", content=HEADING + entries)]


def _show_output(command: str, printed: str) -> None:
    output.say()
    output.say((f"$ {command}", "bold cyan"))
    output.say(printed.rstrip())
