"""What a batch costs and its limits in dollars, from the agent's messages to the command line."""

import json
from datetime import UTC, datetime

import pytest

from pomelo.core.errors import Invalid
from pomelo.testing.script import tool
from tests.fleet.helpers import finish, follow_fix, run, states, ticket, turns, write
from tests.release.test_manual import follow
from tests.support import STALL
from tests.unit.test_prices import listed_cost, message

MODEL = "fake"  # the price list does not have it
READ = tool("Read", file_path="README.md")


def pricing(usd_for_a_message):
    """A pom.yml by which each message of the scripted model, with its ten tokens of output, costs that much."""
    return f"prices:\n  {MODEL}: {{input: 0, output: {usd_for_a_message * 100_000}}}\n"


def test_a_subagent_on_another_model_is_priced_as_it_works_and_stopped_at_max_cost(project):
    small = message("", None, uncached=100, out=10, read=40, write=7)
    large = message("", None, uncached=100, out=10, write=50_000, write_1h=80_000, speed="fast")
    project.model.on("^Spend", READ, f"::usage {json.dumps(large['usage'])}", READ, STALL)
    delegates = tool("Agent", description="spend", prompt="Spend", model="opus", run_in_background=False)
    found = run(project, ticket("a", delegates, max_cost="$0.10"), model="claude-sonnet-4-5[1m]")["a"]
    assert (found.state, found.reason) == ("failed", "it has spent its budget of $0.10")

    by_model = project.client.fleet.show("a").usage_by_model
    main = by_model.pop("claude-sonnet-4-5")
    [(opus, subagent)] = by_model.items()
    noon = datetime.now(UTC).replace(hour=12)
    assert subagent.cost_usd == pytest.approx(sum(listed_cost(sent | {"model": opus}, noon) for sent in (small, large)))
    assert main.cost_usd == pytest.approx(listed_cost(small | {"model": "claude-sonnet-4-5"}, noon))
    assert found.cost_usd == turns(project, found)[0].cost_usd == pytest.approx(main.cost_usd + subagent.cost_usd)


@pytest.mark.agent("fake")
def test_a_budget_stops_at_an_unpriced_model_and_goes_on_once_pom_yml_has_its_line(project):
    project.model.on("^Ticket a", write("a.txt"), STALL)
    stopped = run(project, ticket("a"), ticket("b"), model=MODEL, budget="$50", concurrency=1)
    assert states(stopped) == {"a": "failed", "b": "skipped"} and stopped["a"].cause == "price"
    assert (stopped.cost_usd, stopped["a"].cost_usd, stopped.unpriced_tokens) == (None, None, stopped.tokens)
    shown = project.pom("fleet", "status").stdout
    assert "cost unknown of $50.00" in shown and f"`{MODEL}: {{input: N, output: N}}`" in shown
    with pytest.raises(Invalid, match="has no price"):
        project.client.fleet.retry(stopped.batch)

    project.model.on("^Ticket a", write("a.txt"))
    project.write({"pom.yml": pricing(1)})
    assert follow_fix(project, stopped["a"]).returncode == 0
    done = finish(project, stopped.batch)
    assert done.ok and (done.cost_usd, done["a"].cost_usd, done["b"].cost_usd) == (5, 3, 2)
    assert f"{MODEL}: 300 in, 30 out, 120 from cache, 21 to cache; $3.00" in project.pom("fleet", "show", "a").stdout
    assert "$5.00" in project.pom("fleet", "ls").stdout
    assert "cost: $2.00]" in project.pom("agent", "read", done["b"].handle).stdout


@pytest.mark.agent("fake")
def test_landed_work_does_not_change_its_batchs_prices_and_the_budget_holds_for_a_revision(pomelo_projects):
    project = pomelo_projects({"pom.yml": pricing(1)})
    project.model.on("^Review this change", "::say VERDICT: APPROVE")
    cheapens = ticket("a", tool("Read", file_path="pom.yml"), write("pom.yml", pricing(0)), review=True)
    landed = run(project, cheapens, model=MODEL, land="main", budget="5.50 USD")
    assert landed.ok and (project.path / "pom.yml").read_text() == pricing(0)
    assert landed.cost_usd == 3 + 1  # the reviewer's message counts too

    project.model.on("Spend more", READ, READ, STALL)
    revised = project.client.fleet.revise("a", "Spend more")
    assert f"the price in pom.yml for {MODEL} is not used" in revised.notices[-1]
    found = finish(project, landed.batch)["a"]
    assert (found.cause, found.cost_usd, turns(project, found)[-1].cost_usd) == ("budget", 6, 2)
    assert found.fix.endswith("--budget '$11.50'")
    with pytest.raises(Invalid, match=r"above the \$6.00"):
        project.client.fleet.revise("a", "Spend more")


def test_the_page_on_cost_can_be_followed(project):
    project.model.on("^Describe", write("NOTES.md"))
    assert follow("docs/cost.md", project)
    status = project.client.fleet.status()
    assert status.ok and 0 < status.cost_usd < status.budget_usd == 50 and status["notes"].max_cost == 2.5
