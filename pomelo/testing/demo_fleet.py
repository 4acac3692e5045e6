"""The demo's fleet: three tickets, with a check that fails once, a review, and one that follows the other two."""

from pomelo.cli import output
from pomelo.testing.sandbox import Project
from pomelo.testing.script import tool

TICKETS = """\
- id: add
  prompt: Write add(a, b) in add.py
  check: python -Bc 'from add import add; assert add(2, 3) == 5'
- id: greet
  prompt: Write greet(name) in greet.py
  review: true
- id: usage
  prompt: Describe both functions in USAGE.md
  after: [add, greet]
  check: test -f add.py && test -f greet.py
"""


def run(project: Project) -> None:
    from pomelo.testing.demo import show  # that module imports this one

    model = project.model
    model.on("^Write add", tool("Write", file_path="add.py", content="def add(a, b):\n    return a - b\n"))
    model.on("^The check failed", tool("Edit", file_path="add.py", old_string="a - b", new_string="a + b"))
    model.on("^Write greet", tool("Write", file_path="greet.py", content='def greet(name):\n    return f"Hi {name}"\n'))
    model.on("^Review this change", r"::say It does what the ticket asks.\nVERDICT: APPROVE")
    model.on("^Describe", tool("Write", file_path="USAGE.md", content="add(a, b) adds. greet(name) greets.\n"))
    project.write({"tickets.yml": TICKETS})
    output.say()
    output.say(("$ cat tickets.yml", "bold cyan"))
    output.say(TICKETS.rstrip())
    show(project, "fleet", "submit", "tickets.yml", "--wait")
    show(project, "fleet", "diff", "add")
