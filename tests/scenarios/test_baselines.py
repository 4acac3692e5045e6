"""What a batch says about itself, and what a baseline or a comparison makes of a scenario that is gone."""

from pathlib import Path

import pytest

from pomelo.core.errors import Invalid
from pomelo.scenarios import plan
from pomelo.scenarios.compare import compare, compare_related, objections
from pomelo.scenarios.results import RunResult
from tests.scenarios.helpers import TRIAGE, scenario_file, workbench
from tests.scenarios.test_reports import report, scenario
from tests.support import reply

FILES = {"suite/a.md": "smoke", "suite/b.md": "Smoke", "suite/c.md": "slow", "suite/deep/d.md": "slow"}


@pytest.fixture
def suite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pome.json").write_text('{"command": "true", "tasks": "suite"}')
    for name, tag in FILES.items():
        text = TRIAGE.replace("Sort the new report", name) + f"tags: {tag}"
        scenario_file(Path(name).parent, text, Path(name).name)
    return tmp_path


def passing(*paths, **options):
    """The report of a batch in which every run passes."""
    batch, _ = plan.plan(paths, plan.Options(**options), Path.cwd())
    return batch.report([RunResult(index=n, status="pass", score=100, criteria=[]) for n in range(batch.planned)])


@pytest.mark.parametrize(
    ("deleted", "paths", "tags", "fails"),
    [
        ("suite/b.md", [], [], True),
        ("suite/b.md", ["suite"], [], True),
        ("suite/b.md", ["."], [], True),
        ("suite/deep/d.md", ["suite"], [], True),
        ("suite/b.md", ["suite/a.md", "suite/c.md", "suite/deep"], [], True),
        ("suite/b.md", ["suite"], ["smoke"], True),
        ("suite/b.md", ["suite"], ["slow"], False),
        ("suite/b.md", ["suite/a.md"], [], False),
        ("suite/b.md", ["suite/deep"], [], False),
        ("suite/deep/d.md", ["suite/a.md", "suite/b.md"], [], False),
    ],
)
@pytest.mark.parametrize("absolute", [False, True])
def test_a_deleted_scenario_fails_the_gate_unless_the_caller_left_it_out(suite, deleted, paths, tags, fails, absolute):
    baseline = passing(suite / "suite" if absolute else "suite")
    Path(deleted).unlink()
    found = list(objections(passing(*paths, tags=tags), None, baseline))
    assert [f"{deleted} is in the baseline" in objection for objection in found] == [True] * fails


def test_the_files_of_one_folder_do_not_stand_for_its_subfolders(suite):
    assert not list(objections(passing("suite/a.md", "suite/b.md", "suite/c.md"), None, passing("suite")))


def test_a_pattern_that_finds_only_one_file_still_stands_for_its_folder(suite):
    baseline = passing("suite")
    Path("suite/b.md").unlink()
    Path("suite/c.md").unlink()
    assert compare(baseline, passing("suite/a.md")).vanished == ["suite/b.md", "suite/c.md"]


def test_a_mistyped_tag_beside_a_right_one_does_not_drop_its_scenarios_in_silence(suite):
    with pytest.raises(Invalid, match="no scenario has the tag smok;"):
        passing("suite", tags=["slow", "smok"])
    batch, notices = plan.plan(["suite"], plan.Options(tags=["slow", "nightly"]), suite)
    assert len(batch.entries) == 2 and "no scenario has the tag nightly;" in " ".join(notices)


def test_a_scenario_that_lost_its_tag_or_its_sections_has_vanished(suite):
    baseline = passing("suite")
    Path("suite/a.md").write_text(Path("suite/a.md").read_text().replace("smoke", "skip"))
    Path("suite/c.md").write_text("# To do")
    assert compare(baseline, passing("suite", tags=["smoke"])).vanished == ["suite/a.md"]
    assert compare(baseline, passing("suite")).vanished == ["suite/c.md"]
    assert list(objections(passing("suite"), 0.5, baseline))


def test_a_deleted_criterion_fails_the_gate_and_a_reworded_one_does_not():
    shorter, reworded = scenario("a", "p"), scenario("a", "p")
    del shorter.runs[0].criteria[1]
    reworded.runs[0].criteria[1].text = "fickle"
    [objection] = objections(report(shorter), None, report(a="p"))
    assert 'the criterion "moody" of a.md is in the baseline' in objection
    assert not list(objections(report(reworded), None, report(a="p")))


def test_batches_with_no_scenario_in_common_cannot_be_compared():
    with pytest.raises(Invalid, match="no results of the same scenario"):
        compare_related(report(a="p"), report(b="f"))


def test_a_moved_scenario_has_not_vanished(suite):
    baseline = passing("suite")
    Path("suite/a.md").rename("suite/deep/z.md")
    assert not list(objections(passing("suite"), None, baseline))


def test_a_report_names_its_agent_and_model_but_no_key(suite):
    hosted = passing(agent="claude", model="claude-haiku-5-5")
    assert (hosted.agent, hosted.model, hosted.unfinished) == ("claude", "claude-haiku-5-5", False)
    assert passing(agent="./agent --key sk-0123456789abcdefghijkl").agent == "./agent --key [REDACTED:1]"


def test_an_unfinished_batch_has_no_rate_and_no_comparison_clears_it(suite, pome):
    whole, partial = passing("suite"), passing("suite")
    partial.scenarios[1].runs.clear()
    Path("whole.json").write_text(whole.model_dump_json())
    Path("partial.json").write_text(partial.model_dump_json())
    compared = pome("compare", "whole.json", "partial.json")
    assert (compared.returncode, "No drop" in compared.stdout) == (1, False)
    assert f"{partial.batch} is unfinished" in compared.stdout
    shown = pome("show", "partial.json").stdout
    assert "Unfinished: 3 passed, 0 failed, 0 erred, 1 not run" in shown and "%" not in shown


def test_batches_on_a_stack_name_their_agent_compare_by_time_and_miss_a_deleted_file(pome, scenarios, tmp_path):
    scenario_file(workbench(tmp_path), TRIAGE.replace("Sort", "Rank"), "t.md")
    older = scenarios.run(".").batch
    (tmp_path / "t.md").unlink()
    done = pome("run", str(tmp_path), "--baseline", older)
    assert done.returncode == 1 and "t.md is in the baseline but not in this batch" in done.stderr
    newer = reply(pome("ls", "--json"))["batches"][0]
    assert (newer["agent"].endswith("agent.sh"), newer["model"], newer["unfinished"]) == (True, None, False)
    found = scenarios.compare(newer["batch"], older, by_time=True)
    assert (found.before, found.after, found.vanished) == (older, newer["batch"], [str(tmp_path / "t.md")])
