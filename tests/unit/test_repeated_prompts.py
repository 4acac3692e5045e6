"""What a ticket types when its prompt has to go out again."""

from types import SimpleNamespace

import pytest

from pomelo.core.records import Address
from pomelo.fleet.progress.dialogue import Dialogue, PendingPrompt
from pomelo.fleet.run import prompts
from pomelo.fleet.run.agent import asking

MAIN = Address(project="project", workspace="work", role="claude")


@pytest.mark.parametrize(("last_turn", "begins"), [(1, "use SQLite"), (2, prompts.GO_ON)])
def test_a_prompt_does_not_overrule_a_turn_that_came_while_it_waited(monkeypatch, last_turn, begins):
    prompt = PendingPrompt(text="use SQLite")
    prompt.send_again(heard=True, overtaken=False)  # turn 1 has failed, and nobody else had sent one by then
    session = SimpleNamespace(role=MAIN.role, turn=last_turn, alive=True, typing=None)
    monkeypatch.setattr(asking.starting, "start", lambda *_: None)
    monkeypatch.setattr(asking.watching, "look", lambda *_: session)
    monkeypatch.setattr(asking.watching, "wait_for_rest", lambda *_: None)
    run = SimpleNamespace(
        main=MAIN,
        dialogue=Dialogue(own_turns=[1], conversations={MAIN.role: "conversation"}),
        host=SimpleNamespace(send_prompt=lambda to, text, send_id, keyed: text),
    )
    assert asking._submit(run, asking.Question(MAIN, prompt, str, None)).startswith(begins)
