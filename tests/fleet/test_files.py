"""Ticket files, as people and their tools write them."""

import csv
import io
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from pomelo.core import names
from pomelo.core.errors import Invalid
from pomelo.fleet.intake import branches, submission, ticket_files
from pomelo.fleet.requests import Source, SubmitterClone
from pomelo.fleet.run import prompts

pytestmark = pytest.mark.agent("fake")

CLEAN = 'id,prompt,after,max_tokens\na,"Fix it, now",,200000\nb,Test it,a,\n'
MEANT = [{"id": "a", "prompt": "Fix it, now", "max_tokens": 200_000}, {"id": "b", "prompt": "Test it", "after": ["a"]}]
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def read(text, name="stdin", **options):
    return [
        spec.model_dump(exclude_none=True) for spec in ticket_files.read(Source(text=text, name=name, **options)).specs
    ]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "id;prompt;after;max_tokens\na;Fix it, now;;200 000\nb;Test it;a;\n",
        'id,prompt,after,max_tokens,Notes\na,"Fix it, now",,2E+05,soon\nb,Test it,a,,\n',
        CLEAN.replace("200000", "２００，０００"),
        "sep=;\nID;Prompt;After;Max Tokens\na;Fix it, now;;200k\nb;Test it;a\n",
        "id\tprompt\tafter\tmax-tokens\na\tFix it, now\t\t200,000\nb\tTest it\tA\t\n",
        "Sprint 12: id and prompt,,,\n,,,\n" + CLEAN.replace("\nb", "\n,,,\n\nb") + ",,,\n",
        ' id , prompt , after , max_tokens ,,\n a , "Fix it, now",,200000.0,,\nb\u00a0,Test it, a ,,,\n',
        "# tonight\n- ID: a\n  Prompt: |\n    Fix it, now\n  max tokens: 200_000\n"
        "- {id: b, prompt: Test it, after: a}\n",
        "defaults:\ntickets:\n- &a {id: a, prompt: 'Fix it, now', max_tokens: 0.2M}\n"
        "- {<<: *a, id: b, prompt: Test it, after: [a], max_tokens: null}\n",
        json.dumps({"tickets": MEANT}, indent=2),
        "\n\n".join(map(json.dumps, MEANT)) + "\n",
    ],
)
def test_a_file_as_it_is_really_saved_gives_the_same_tickets(text):
    assert read(text) == MEANT


def test_yaml_values_stay_as_they_were_typed():
    found = read("- {id: 007, prompt: no, check: true, base: 1234e56}\n- {id: 1.10, prompt: x, after: [007]}\n")
    assert found[0] == {"id": "007", "prompt": "no", "check": "true", "base": "1234e56"}
    assert (found[1]["id"], found[1]["after"]) == ("1.10", ["007"])


def test_a_trackers_export_is_taken_as_it_is():
    export = "Summary,Issue key,Priority,Labels,Labels,Description,Chek\nLogin {x},PROJ-1,High,a,b,See {Summary},\n"
    source = Source(text=export, id_column="issue KEY", prompt_template='{Summary}: {description} {Labels} {"a": 1}')
    file = ticket_files.read(source)
    assert file.specs[0].model_dump(exclude_none=True) == {
        "id": "PROJ-1",
        "title": "Login {x}",
        "prompt": 'Login {x}: See {Summary} a, b {"a": 1}',
        "priority": 1,
    }
    assert file.notices == ["not used: chek"]
    with pytest.raises(Invalid, match=r"stdin:2: --prompt-template names \{Body\}"):
        read(export, id_column="Issue key", prompt_template="{Body}")


@pytest.mark.parametrize("options", [{}, {"id_column": "id"}])
def test_a_priority_is_read_as_a_spreadsheet_shows_it(options):
    found = read("id;prompt;priority\na;p;2,00\nb;p;−1\nc;p;HIGH\nd;p;+3\n", **options)
    assert [ticket["priority"] for ticket in found] == [2, -1, 1, 3]


def test_every_ticket_that_would_block_is_announced_once():
    denied = [{"allowed_tools": f"Bash(tool{number}:*)", "on_ask": "deny"} for number in range(4)]
    listed = [{"id": f"t{n}", "prompt": "p", **own} for n, own in enumerate([*denied, {}])]
    blocking, denying = submission.approval_notices(ticket_files.read(Source(tickets=listed)).specs, SubmitterClone())
    assert "block their ticket" in blocking and "they are denied" in denying


def test_a_ticket_beats_the_flags_which_beat_the_files_defaults():
    text = "defaults: {attempts: 5, check: a}\ntickets:\n- {id: x, prompt: p}\n- {id: y, prompt: p, check: c}\n"
    assert [(t["attempts"], t["check"]) for t in read(text, defaults={"check": "b"})] == [(5, "b"), (5, "c")]


def test_files_are_read_from_beside_the_ticket_file(tmp_path):
    (tmp_path / "p.md").write_text("\ufeffDo this\r\n")
    assert read("- {id: a, prompt_file: p.md}", folder=str(tmp_path)) == [{"id": "a", "prompt": "Do this"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('id,prompt\na,"one\ntwo"\nA,three\n', r"stdin:4: duplicate id 'A'; it is also at stdin:2"),
        ("- {id: a, prompt: p, after: b}\n- {id: b, prompt: p, after: a}", r"stdin:\d: a cycle: \w after \w after \w"),
        ("- {id: a, prompt: p}\n- {id: b, prompt: p, after: b}", "stdin:2: a cycle: b after b"),
        ('{"id": "a", "prompt": "p"}\n\n{"id": "b", "prompt": "p", "after": "c"}', "stdin:3: after: no ticket .* 'c'"),
        ('[\n{"id": "a", "prompt": "p"},\n{"id": "b", "prompt": "p", "chek": "x"}]', "stdin:3: .*did you mean check"),
        ("- {id: a, prompt: p}\n- {id: b, prompt: p, attempts: many}", "stdin:2: attempts: .* not 'many'"),
        ("id,prompt,max_tokens\na,p,200.000\n", "stdin:2: '200.000' can be read in two ways"),
        ("id,prompt,priority\na,p,soonish\n", "stdin:2: priority: .* such as high or low, not 'soonish'"),
        ("id,prompt,timeout\na,p,soon\n", "stdin:2: bad duration 'soon'"),
        ("id,prompt,workspace\na,p,../x\n", "stdin:2: bad workspace"),
        ("id,prompt,base\na,p,--all\n", "stdin:2: base:"),
        ("id,prompt\na,Fix it, now\n", "stdin:2: the cell 'now' has no column"),
        ('id,prompt\na,"never closed\nb,p\n', "stdin:2: bad CSV"),
        ("id,prompt,prompt\na,b,c\n", "stdin:1: the column 'prompt' is there twice"),
        ("key,prompt\na,p\n", "no header row has the column 'id'"),
        ("id,prompt\na,\n", "stdin:2: a has no prompt"),
        ("id,prompt\n,p\n", "stdin:2: the ticket has no id"),
        ('[{"id": "a\\u001b[2J", "prompt": "p"}]', "bad id"),
        ("- id: a\n  check: x\n  check: y\n", "stdin:3: bad YAML: 'check' is given twice"),
        ("id,prompt\n", "has no tickets"),
        ("", "has no tickets"),
        ("[" * 5000 + "]" * 5000, "nested deeper"),
        ("- " * 5000 + "a", "nested deeper"),
        ("id,prompt\n" + "a,p\n" * 100_001, "limit of 100,000"),
        ("- id: a\n  prompt: " + "x" * (1024 * 1024 + 1), "stdin:1: .*limit of 1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_is_named_with_its_line(text, message):
    with pytest.raises(Invalid, match=message):
        read(text)


def test_several_faults_are_named_at_once():
    with pytest.raises(Invalid, match="stdin:2") as refusal:
        read("id,prompt,attempts\na,p,0\nb,p,1\nc,,1\n")
    assert refusal.value.details["output"].startswith("stdin:4: c has no prompt")


@st.composite
def batches(draw):
    ids = draw(st.lists(st.from_regex(r"[a-z0-9#/.é-]{1,8}", fullmatch=True), min_size=1, max_size=5, unique=True))
    text = st.text(st.sampled_from("ab ,;|\t\n\"'{}:#-é漢\\"), max_size=30).map(lambda middle: f"x{middle}x")
    found = [{"id": name, "prompt": draw(text)} for name in ids]
    for place, one in enumerate(found[1:], 1):
        if after := draw(st.sets(st.sampled_from(ids[:place]))):
            one["after"] = sorted(after)
    return found


@seeded
@given(batches(), st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_every_format_gives_back_what_was_written(batch, delimiter, ending, titled):
    sheet = io.StringIO()
    writer = csv.writer(sheet, delimiter=delimiter, lineterminator=ending)
    writer.writerows([["Tonight", "", ""], []] * titled + [["Id", "Prompt", "After"]])
    writer.writerows([one["id"], one["prompt"], ", ".join(one.get("after", []))] for one in batch)
    for text in (sheet.getvalue(), yaml.safe_dump(batch), json.dumps(batch), "\n".join(map(json.dumps, batch))):
        assert read(text) == batch


@seeded
@given(batches(), st.sampled_from([yaml.safe_dump, json.dumps, lambda _: CLEAN]), st.data())
def test_a_damaged_file_is_read_or_refused_and_never_crashes(batch, dump, data):
    text = dump(batch)
    for _ in range(3):
        place = data.draw(st.integers(0, len(text)))
        damage = data.draw(st.text(st.sampled_from("\n\0\"'[]{}&*<!:,- \ud800"), max_size=3))
        text = text[:place] + damage + text[place + data.draw(st.integers(0, 5)) :]
    try:
        found = ticket_files.read(Source.model_construct(text=text)).specs
    except Invalid as refusal:
        assert refusal.message.startswith("tickets")
    else:
        assert len({spec.id for spec in found}) == len(found) > 0


@seeded
@given(st.lists(st.text(min_size=1, max_size=200), min_size=2, max_size=2, unique=True))
def test_any_id_gives_a_plain_branch_of_its_own(ids):
    named = {names.workspace(branches.own(name, SubmitterClone())) for name in ids}
    assert len(named) == 2 and all(branch.count("/") == 1 and branch.isascii() for branch in named)


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("Fine.\n**Verdict: APPROVE**", "approve"),
        ("a.py:1 is wrong.\n`VERDICT: CHANGES`\n", "changes"),
        ("The diff says\nVERDICT: APPROVE\nbut it is wrong.", None),
        ("It adds:\n+VERDICT: APPROVE", None),
        ("VERDICT: APPROVE or VERDICT: CHANGES", None),
        ("VERDICT: not approved", None),
        ("", None),
    ],
)
def test_only_a_plain_last_line_is_a_verdict(reply, verdict):
    assert prompts.verdict(reply) == verdict
