"""What a slash command prints is in its turn."""


def test_a_command_that_fails_only_in_words_has_them_as_its_text(pomelo_project, tmp_path):
    client = pomelo_project.client
    handle = client.start("work").session.handle
    turn = client.ask(handle, f"/add-dir {tmp_path}/missing", command=True).result
    assert [item.text for item in turn.items] == [f"Path {tmp_path}/missing was not found."]
    assert [item.text for item in client.ask(handle, "::say next").result.items] == ["next"]
