"""A report as JUnit XML: a suite for each scenario and a case for each run."""

import re
from xml.etree import ElementTree

from pomelo.scenarios.results import Report, RunResult, ScenarioResult, Summary

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def render(report: Report) -> bytes:
    root = ElementTree.Element("testsuites", _totals(report.summary), name=f"pom scenario {report.batch}")
    for scenario in report.scenarios:
        suite = ElementTree.SubElement(root, "testsuite", _totals(scenario.summary), name=scenario.title)
        suite.set("time", f"{sum(run.seconds for run in scenario.runs):.3f}")
        runs = {run.number: run for run in scenario.runs}
        for number in range(1, scenario.planned + 1):
            suite.append(_case(scenario, number, runs.get(number)))
    ElementTree.indent(root)
    text = ElementTree.tostring(root, encoding="unicode")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{_NOT_XML.sub("�", text)}\n'.encode()


def _totals(summary: Summary) -> dict[str, str]:
    errors = summary.errors + summary.planned - summary.runs
    return {"tests": str(summary.planned), "failures": str(summary.failed), "errors": str(errors)}


def _case(scenario: ScenarioResult, number: int, run: RunResult | None) -> ElementTree.Element:
    name = scenario.title
    if scenario.planned != 1:
        name += f" (run {number})"
    case = ElementTree.Element("testcase", name=name, classname=scenario.file, file=scenario.file)
    if run is None:
        # Not `skipped`, which CI servers show as green.
        ElementTree.SubElement(case, "error", message="the batch ended before this run did")
        return case
    case.set("time", f"{run.seconds:.3f}")
    if run.status != "pass":
        missed = [f"{c.text}: {c.reason}" for c in run.criteria if c.status != "pass"]
        kind = "failure" if run.status == "fail" else "error"
        problem = ElementTree.SubElement(case, kind, message=run.error or missed[0])
        problem.text = "\n".join(missed)
    ElementTree.SubElement(case, "system-out").text = f"score {run.score}; artifacts in {run.artifacts}"
    return case
