"""The judge sees what the agent read and wrote, and gives no verdict on what it was not shown."""

import json
from pathlib import Path

import pytest

from pomelo.scenarios import artifacts, judge_evidence, loader, rescore
from tests.scenarios.loopback_judge import verdict
from tests.scenarios.test_runner import run

GET = 'curl -sS -o /dev/null -H "Authorization: Bearer $POME_AUTH_TOKEN" "$POME_GITHUB_REST_URL/repos/shop/till"'
DIFF = "pulls/1 -H 'Accept: application/vnd.github.diff'"
REPORT = 'echo "It adds a discount." > "$POME_ARTIFACTS_DIR/summary.md"'


def review_of(changed_lines, other_bytes=0):
    """A scenario whose pull request adds that many lines."""
    change = "".join(f"discount_{number} = {number}\n" for number in range(changed_lines))
    files = [
        {"path": "other", "content": "x " * (other_bytes // 2)},
        {"path": "a.py", "content": change, "branch": "f"},
    ]
    repository = {"owner": "shop", "name": "till", "files": files, "pull_requests": [{"title": "T", "head": "f"}]}
    return (
        f"# Review\n## Setup\n```json\n{json.dumps({'repositories': [repository]})}\n```\n## Prompt\nSum it up.\n"
        "## Success Criteria\n- [P] The summary describes only the diff\n"
    )


@pytest.mark.parametrize(("lines", "other_bytes"), [(1000, 190_000), (9000, 0)])
@pytest.mark.parametrize("route", [DIFF, "pulls/1/files"])
def test_with_a_large_seed_the_judge_gets_the_diff_that_the_agent_read_and_its_files(judge, lines, other_bytes, route):
    result, _ = run(f"{GET}/{route}; {REPORT}", review_of(lines, other_bytes), judge.env)
    evidence = judge.questions[0]["evidence"]
    assert "final_state" not in evidence and f"+discount_{lines - 1} " in str(evidence["calls"][0]["response"])
    assert evidence["agent_files"] == {"summary.md": "It adds a discount.\n"}
    assert result.status == "pass" and len(json.dumps(evidence)) < judge_evidence.TOTAL_BUDGET


def test_one_large_call_does_not_hide_what_the_agent_read_after_it(judge):
    upload = f'{GET}/labels -d "{{\\"name\\": \\"$(yes | head -n 70000 | tr -d \'\\n\')\\"}}"'
    run(f"{upload}; {GET}/{DIFF}", review_of(1), judge.env)
    large, read = judge.questions[0]["evidence"]["calls"]
    assert large["arguments_left_out"] and "+discount_0" in read["response"]


def test_a_rescore_shows_the_judge_the_same(judge):
    text = review_of(1000, 190_000)
    result, files = run(f"{GET}/{DIFF}; {REPORT}", text, judge.env)
    scenario = loader.parse(text, Path("s.md"), loader.project.Project())
    again = rescore._score(scenario, result, files, judge.env)
    assert judge.questions[1] == judge.questions[0] and again.notices == result.notices
    assert artifacts.outcome(files, result).files == {"summary.md": b"It adds a discount.\n"}


@pytest.mark.parametrize("passed", [True, False])
def test_a_verdict_that_needs_the_state_that_was_left_out_is_an_error(judge, passed):
    judge.answers = [verdict(passed, "I cannot see the diff", needs_left_out=True)]
    result, _ = run(REPORT, review_of(1, 190_000), judge.env)
    assert result.status == "error" and "final state" in result.error and "I cannot see the diff" in result.error


@pytest.mark.parametrize(
    ("script", "lines", "named"),
    [
        (f"{GET}/{DIFF}", 20_000, "1 of the responses"),
        ("yes | head -c 70000", 1, "stdout"),
        ('yes | head -c 300000 > "$POME_ARTIFACTS_DIR/log"', 1, "file log, which is too big"),
        ('head -c 9 /dev/zero > "$POME_ARTIFACTS_DIR/shot"', 1, "file shot, which is not text"),
        ('ln -s nowhere "$POME_ARTIFACTS_DIR/link"', 1, "files that were not kept"),
        (f"{GET}?q=$(yes | head -n 40000 | tr -d '\\n')[1-2]", 1, "arguments of the agent's call 2"),
        (f"{GET}?q=$(yes | head -n 9000 | tr -d '\\n')[1-7]", 1, "the last 1 of the agent's 7 calls"),
    ],
)
def test_without_some_of_the_agents_part_only_a_judge_that_needs_none_of_it_gives_a_verdict(
    judge, script, lines, named
):
    judge.answers = [verdict(True), verdict(True, needs_left_out=False)]
    unsure, _ = run(f"{script}; {REPORT}", review_of(lines), judge.env)
    assert unsure.status == "error" and named in unsure.error
    sure, _ = run(f"{script}; {REPORT}", review_of(lines), judge.env)
    assert sure.status == "pass" and named in " ".join(sure.notices)
    assert "summary.md" in judge.questions[0]["evidence"]["agent_files"]
