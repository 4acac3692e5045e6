from pomelo.agents.claude import offered_tools
from pomelo.scenarios import hosted
from pomelo.testing.sandbox import eventually
from pomelo.testing.script import tool
from tests.scenarios.helpers import TRIAGE, scenario_file

UPDATE = {"method": "update", "owner": "shop", "repo": "till", "issue_number": 1}


def test_claude_works_through_the_twins_tools_alone_and_its_turns_join_the_result(pomelo_project):
    project = pomelo_project
    step = tool("mcp__github__issue_write", **UPDATE, labels=["bug"], assignees=["owner"])
    project.model.on("Triage issue", step, "::say Triaged.")
    report = project.client.scenarios.run(scenario_file(project.path), agent="claude", runs=2)
    for run in report.scenarios[0].runs:
        assert (run.status, run.error) == ("pass", None)
        assert run.session["usage"]["output_tokens"] == 20
        assert [item["kind"] for item in run.session["turns"][0]["items"]] == ["tool_call", "text"]
        assert project.client.read(run.session["handle"]).turns[0].text == "Triaged."
        assert project.client.scenarios.detail(report.batch, run.index).stdout == "Triaged."
        # An attempt that began without the tools is thrown away, so only this conversation counts.
        counted = project.client.read(run.session["handle"]).session_id
        (transcript,) = project.sandbox.user_home.glob(f".claude/projects/*/{counted}.jsonl")
        assert offered_tools.first_servers(str(transcript)) == {"github"}
    assert all(name.startswith("mcp__github__") for request in project.model.requests for name in request.tools)
    assert not any("assigns the owner" in body for body in project.model.bodies)
    assert any(hosted.SYSTEM_PROMPT in body for body in project.model.bodies)
    assert not any("git branch `scenario-" in body or "are your peers" in body for body in project.model.bodies)
    assert not any(session.alive for session in project.client.ls(all_workspaces=True).sessions)


def test_a_session_is_listed_while_it_runs_and_neither_a_timeout_nor_an_api_error_passes(pomelo_project, tmp_path):
    project = pomelo_project
    listed = tmp_path / "listed"
    project.model.on("Triage issue", f"::until {listed}", "::error 400")
    lenient = TRIAGE + "passThreshold: 0"
    hasty = lenient.replace("timeout: 90", "timeout: 0.5")
    scenario_file(project.path, hasty.replace("Triage issue #1 in shop/till.", "::sleep 60"), "a.md")
    scenario_file(project.path, lenient, "b.md")
    batch = project.client.scenarios.submit(".", agent="claude").batch
    eventually(lambda: any(session.running for session in project.client.ls(all_workspaces=True).sessions), 60)
    listed.touch()
    slow, broken = (scenario.runs[0] for scenario in project.client.scenarios.wait(batch).scenarios)
    assert (slow.status, slow.error) == ("error", "the agent timed out after 0.5 s")
    assert broken.status == "error" and "ended with error" in broken.error
