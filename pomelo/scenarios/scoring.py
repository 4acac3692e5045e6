"""From what a run left to its verdicts, whether it has just ended or is read from its artifacts."""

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
    return {
        position: _check(criterion, [criterion.twin] if criterion.twin else list(scenario.seeds), evidence)
        for position, criterion in enumerate(scenario.criteria)
        if criterion.mode == "deterministic"
    }


def conclude(
    scenario: Scenario, decided: Decided, records: Mapping[str, Json], outcome: Outcome, judge: Judge | None
) -> RunResult:
    """Asks the judge about what is not yet decided. The caller says which run this is."""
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
    broken = outcome.failure or next((c.reason for c in criteria if c.status == "error"), None)
    return RunResult(
        status="error" if broken else "pass" if score >= scenario.pass_threshold else "fail",
        score=score,
        criteria=criteria,
        error=broken,
        failure=outcome.failure,
        notices=notices,
        exit_code=outcome.exit_code,
        session=outcome.session,
    )


def unscored(scenario: Scenario, why: str) -> RunResult:
    """A run that left nothing to score."""
    criteria = [_result(criterion, "error", f"not decided: {why}") for criterion in scenario.criteria]
    return RunResult(status="error", score=0, criteria=criteria, error=why, failure=why)


def idle_warnings(scenario: Scenario) -> list[str]:
    """What is wrong with how the scenario scores an agent that does nothing."""
    untouched = {seed.twin: twins.Evidence.untouched(seed) for seed in scenario.plant()}
    decided = decide_deterministic(scenario, untouched).values()
    if unclear := [result for result in decided if result.status == "error"]:
        return [f"{scenario.file}: on the seed, this line errs: {result.text}: {result.reason}" for result in unclear]
    held, total = sum(result.status == "pass" for result in decided), len(scenario.criteria)
    if stats.score(held, total) >= scenario.pass_threshold:
        why = "every criterion already holds" if held == total else f"{held} of {total} criteria already hold"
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
    """Where some of the agent's own part is left out, a verdict counts only if the judge says that it needs none."""
    brief = {"criterion": criterion.text, "task": scenario.prompt, "expected_behavior": scenario.expected}
    try:
        verdict = judge.decide({**brief, "evidence": shown.document})
    except JudgeFailed as error:
        return _result(criterion, "error", error.message)
    if verdict.needs_left_out or (verdict.needs_left_out is None and shown.lacks_agents_part):
        lacking = "; ".join(shown.left_out[:_MOST_NAMED]) or "what it needs"
        return _result(criterion, "error", f"not decided: {UNSEEN} {lacking}. It said: {verdict.reasoning}")
    return _result(criterion, "pass" if verdict.passed else "fail", verdict.reasoning, verdict.confidence)
