from xml.etree import ElementTree

import pytest

from pomelo.scenarios import junit, stats
from pomelo.scenarios.compare import compare, objections
from pomelo.scenarios.results import CriterionResult, Report, RunResult, ScenarioResult

STATUS = {"p": "pass", "f": "fail", "e": "error"}


def scenario(name, runs, reason="why", planned=None):
    results = [
        RunResult(
            index=number,
            number=number + 1,
            status=STATUS[letter],
            score=0,
            criteria=[
                CriterionResult(text="steady", mode="deterministic", status="pass", reason=""),
                CriterionResult(text="moody", mode="judged", status=STATUS[letter], reason=reason),
            ],
        )
        for number, letter in enumerate(runs)
    ]
    return ScenarioResult(title=name, file=f"{name}.md", planned=planned or len(runs), runs=results)


def report(*scenarios, **runs):
    scenarios = [*scenarios, *(scenario(name, letters) for name, letters in runs.items())]
    return Report(batch="b", state="done", created=0, scenarios=scenarios)


def test_errors_count_against_the_pass_rate_and_are_shown():
    summary = report(a="ppffffee").summary
    assert (summary.pass_rate, summary.passed, summary.failed, summary.errors) == (0.25, 2, 4, 2)
    assert summary.interval == pytest.approx((0.0715, 0.5907), abs=1e-4)
    assert summary.pass_at_k[2] == pytest.approx(13 / 28)
    assert summary.pass_hat_k[2] == pytest.approx(1 / 28)
    assert (summary.pass_at_k[8], summary.pass_hat_k[8]) == (1, 0)


def test_pass_at_k_is_a_mean_over_scenarios_up_to_the_fewest_runs():
    summary = report(a="pp", b="ffffff").summary
    assert summary.pass_at_k == summary.pass_hat_k == {1: 0.5, 2: 0.5}


@pytest.mark.parametrize(("passed", "total", "score"), [(2, 3, 67), (1, 8, 13), (0, 4, 0), (999, 1000, 99)])
def test_a_score_rounds_halves_up_but_never_to_100(passed, total, score):
    assert stats.score(passed, total) == score


def test_the_chance_of_a_drop_is_fishers_exact_test():
    assert stats.chance_of_drop([((3, 4), (1, 4))]) == pytest.approx(17 / 70)
    assert stats.chance_of_drop([((1, 1), (0, 1))] * 5) == pytest.approx(1 / 32)
    assert stats.chance_of_drop([((0, 4), (4, 4))]) == pytest.approx(1)
    assert stats.chance_of_drop([((90_000, 100_000), (89_000, 100_000))]) < 1e-6


def test_a_comparison_names_the_criteria_that_flipped():
    found = compare(report(a="ppp", b="ff", old="p"), report(a="pff", b="pp", new="p"))
    flips = [(flip.text, flip.before, flip.after, flip.change) for p in found.scenarios for flip in p.flipped]
    assert flips == [("moody", (3, 3), (1, 3), "worse"), ("moody", (0, 2), (2, 2), "better")]
    assert (found.added, found.removed) == (["new.md"], ["old.md"])


def test_a_moved_file_is_matched_by_its_title():
    moved = scenario("a", "f").model_copy(update={"file": "elsewhere/a.md"})
    assert compare(report(a="p"), report(moved)).regressed


@pytest.mark.parametrize(
    ("before", "after", "fails"),
    [
        ({"a": "p" * 18 + "ff"}, {"a": "p" * 16 + "ffff"}, False),
        ({"a": "p" * 18 + "ff"}, {"a": "p" * 8 + "f" * 12}, True),
        ({"a": "p" * 18 + "ff"}, {"a": "p" * 8 + "e" * 12}, True),
        ({"a": "p"}, {"a": "f"}, True),
        ({"a": "f"}, {"a": "f"}, False),
        ({"a": "p" * 20, "b": "f" * 20}, {"a": "pf" * 10, "b": "p" * 20}, True),
        (dict.fromkeys("abcdefgh", "ppp"), dict.fromkeys("abcdefgh", "ppf"), True),
        ({"a": "p"}, {"a": "p", "new": "f"}, True),
    ],
)
def test_a_baseline_fails_only_what_noise_does_not_explain(before, after, fails):
    assert bool(list(objections(report(**after), None, report(**before)))) == fails


def test_a_minimum_pass_rate_replaces_the_rule_that_all_must_pass():
    assert list(objections(report(a="pppf"), None, None)) == ["1 of 4 runs did not pass"]
    assert not list(objections(report(a="pppf"), 0.75, None))
    assert list(objections(report(a="pppe"), 0.76, None))


def test_an_unfinished_batch_passes_no_gate():
    assert list(objections(report(scenario("a", "pp", planned=3)), 0, None)) == ["1 of 3 runs have no result"]


def test_junit_keeps_text_as_text_and_counts_missing_runs_as_errors():
    suite = ElementTree.fromstring(junit.render(report(scenario('<a & "b">', "pfe", "]]><x/>\x1b\0", 4))))[0]
    assert [suite.get(key) for key in ("name", "tests", "failures", "errors")] == ['<a & "b">', "4", "1", "2"]
    assert [case[0].tag for case in suite] == ["system-out", "failure", "error", "error"]
    assert suite[1][0].text == "moody: ]]><x/>��"
