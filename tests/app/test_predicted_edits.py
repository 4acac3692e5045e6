"""What an approval's card predicts for an Edit is what the real Claude Code then writes."""

from pomelo.agents.claude import edits
from pomelo.testing.script import tool

CASES = {
    "windows.txt": ("one\r\ntwo\r\nthree\r\n", {"old_string": "one\ntwo", "new_string": "1\n2"}),
    "deleted.txt": ("keep\ndrop\nkeep too\n", {"old_string": "drop", "new_string": ""}),
    "everywhere.txt": ("a x\nb x c\nx\n", {"old_string": "x", "new_string": "", "replace_all": True}),
    "quoted.txt": ("say “hi” now\n", {"old_string": '"hi"', "new_string": "nothing"}),
    "dollars.txt": ("price\n", {"old_string": "price", "new_string": "$& $1 \\1"}),
    "empty.txt": ("", {"old_string": "", "new_string": "first\n"}),
}


def test_each_edit_ends_as_predicted(project):
    handle = project.client.start("editing", permission_mode="acceptEdits").session.handle
    folder, steps = project.folder("editing"), []
    for name, (text, edit) in CASES.items():
        (folder / name).write_bytes(text.encode())
        steps += [tool("Read", file_path=name), tool("Edit", file_path=name, **edit)]
    project.client.ask(handle, "\n".join(steps))

    predicted = {name: edits.before_and_after("Edit", edit, text)[1] for name, (text, edit) in CASES.items()}
    assert predicted == {name: (folder / name).read_bytes().decode() for name in CASES}
