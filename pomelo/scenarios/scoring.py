"""Deciding a run's criteria and its score, whether it has just ended or is read from its artifacts."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

from pomelo import twins
from pomelo.core.errors import PomeloError
from pomelo.scenarios import judge_evidence, stats
from pomelo.scenarios.judge import Judge, JudgeFailed
from pomelo.scenarios.results import UNSEEN, CriterionResult, Outcome, RunResult, Status
from pomelo.scenarios.scenario import Criterion, Scenario

Json = dict[str, Any]
Decided = dict[int, CriterionResult]  # by position in the scenario

_MOST_NAMED = 3
_match = lru_cache(maxsize=2048)(twins.match)  # each run of a scenario has the same sentences


def decide_deterministic(scenario: Scenario, evidence: Mapping[str, twins.Evidence]) -> Decided:
    """Decide each `[D]` criterion of the scenario on the twins' evidence."""
    decided = {}
    for position, criterion in enumerate(scenario.criteria):
        if criterion.mode == "deterministic":
            decided[position] = _check(criterion, criterion.scope(scenario.seeds), evidence)
    return decided


def conclude(
    scenario: Scenario, decided: Decided, records: Mapping[str, Json], outcome: Outcome, judge: Judge | None
) -> RunResult:
    """Ask the judge about the criteria that are not yet decided, and return the run's result.

    The caller gives the result its place in a batch.
    """
    left = {n: criterion for n, criterion in enumerate(scenario.criteria) if n not in decided}
    notices = list(outcome.notices)
    if left:
        try:
            if outcome.failure or not judge:
                raise JudgeFailed(f"not judged: {outcome.failure or 'there is no judge'}")
            shown = judge_evidence.gather(records, outcome)
        except JudgeFailed as error:
            verdicts = [_result(criterion, "error", error.message) for criterion in left.values()]
        else:
            notices += [f"{UNSEEN} {what}" for what in shown.left_out]
            with ThreadPoolExecutor(4) as pool:
                verdicts = list(pool.map(lambda c: _ask(judge, scenario, c, shown), left.values()))
        decided = decided | dict(zip(left, verdicts, strict=True))
    criteria = [decided[position] for position in sorted(decided)]
    score = stats.score(sum(criterion.status == "pass" for criterion in criteria), len(criteria))
    errors = [criterion.reason for criterion in criteria if criterion.status == "error"]
    broken = outcome.failure or next(iter(errors), None)
    status: Status
    if broken:
        status = "error"
    elif score >= scenario.pass_threshold:
        status = "pass"
    else:
        status = "fail"
    return RunResult(
        status=status,
        score=score,
        criteria=criteria,
        error=broken,
        failure=outcome.failure,
        notices=notices,
        exit_code=outcome.exit_code,
        session=outcome.session,
    )


def unscored(scenario: Scenario, why: str) -> RunResult:
    """Return the result of a run that left nothing to score."""
    criteria = [_result(criterion, "error", f"not decided: {why}") for criterion in scenario.criteria]
    return RunResult(status="error", score=0, criteria=criteria, error=why, failure=why)


def idle_warnings(scenario: Scenario) -> list[str]:
    """Return what is wrong with how the scenario scores an agent that does nothing."""
    untouched = {seed.twin: twins.Evidence.untouched(seed) for seed in scenario.load_seeds()}
    decided = decide_deterministic(scenario, untouched).values()
    unclear = [result for result in decided if result.status == "error"]
    if unclear:
        return [f"{scenario.file}: on the seed, this line errs: {result.text}: {result.reason}" for result in unclear]
    held = sum(result.status == "pass" for result in decided)
    total = len(scenario.criteria)
    if stats.score(held, total) >= scenario.pass_threshold:
        why = f"{held} of {total} criteria already hold"
        if held == total:
            why = "every criterion already holds"
        return [f"{scenario.file}: an agent that does nothing would pass, since {why} on the seed"]
    if decided and held == len(decided):
        return [f"{scenario.file}: every [D] line holds on the seed, so only the judge can fail an idle agent"]
    return []


def _result(criterion: Criterion, status: Status, reason: str, confidence: float | None = None) -> CriterionResult:
    return CriterionResult(
        text=criterion.text,
        mode=criterion.mode,
        twin=criterion.twin,
        status=status,
        reason=reason,
        confidence=confidence,
    )


def _check(criterion: Criterion, scope: list[str], evidence: Mapping[str, twins.Evidence]) -> CriterionResult:
    try:
        check = _match(criterion.text, tuple(scope))
        if check is None:
            return _result(criterion, "error", "this node's version of Pomelo does not know the sentence")
        passed, reason = twins.evaluate(check, evidence)
    except PomeloError as error:
        return _result(criterion, "error", error.message)
    return _result(criterion, "pass" if passed else "fail", reason)


def _ask(judge: Judge, scenario: Scenario, criterion: Criterion, shown: judge_evidence.Shown) -> CriterionResult:
    """Ask the judge about one criterion.

    If some of what the agent did, read or wrote was left out, a verdict counts only when the
    judge says that it needs none of that.
    """
    brief = {"criterion": criterion.text, "task": scenario.prompt, "expected_behavior": scenario.expected}
    try:
        verdict = judge.decide({**brief, "evidence": shown.document})
    except JudgeFailed as error:
        return _result(criterion, "error", error.message)
    if verdict.needs_left_out or (verdict.needs_left_out is None and shown.lacks_agents_part):
        lacking = "; ".join(shown.left_out[:_MOST_NAMED]) or "what it needs"
        return _result(criterion, "error", f"not decided: {UNSEEN} {lacking}. It said: {verdict.reasoning}")
    status: Status = "pass" if verdict.passed else "fail"
    return _result(criterion, status, verdict.reasoning, verdict.confidence)
