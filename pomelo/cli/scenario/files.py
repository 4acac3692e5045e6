"""The verbs of `pom scenario` that need no stack: `check`, `criteria` and `init`."""

import argparse
import shlex
from importlib.resources import files
from pathlib import Path

from pomelo import twins
from pomelo.cli import output
from pomelo.cli.output import Json
from pomelo.cli.parsing import project_folder
from pomelo.core.errors import Invalid
from pomelo.scenarios import loader, project, scoring
from pomelo.scenarios.results import SCHEMA


def check(args: argparse.Namespace) -> None:
    paths = [Path(path) for path in args.paths]
    scenarios, notices = loader.load_all(paths, Path(project_folder(args)), args.tags)
    described = []
    for scenario in scenarios:
        fields = scenario.model_dump(exclude={"seeds", "prompt", "expected"})
        fields["twins"] = list(scenario.seeds)
        fields["warnings"] = scoring.idle_warnings(scenario)
        described.append(fields)
    output.show(args, {"schema": SCHEMA, "scenarios": described, "notices": notices}, _show_checked)


def criteria(args: argparse.Namespace) -> None:
    def view(reply: Json) -> None:
        for twin, sentences in reply["twins"].items():
            output.say((twin, "bold"))
            for sentence in sentences:
                output.say("  ", sentence["wording"], "\n", (f"      {sentence['meaning']}", "dim"))
        output.say(("Words in [brackets] are optional.", "dim"))

    library = {
        twins.service(name).name: [{"wording": s.wording, "meaning": s.meaning} for s in twins.library(name)]
        for name in args.twins or twins.names()
    }
    output.show(args, {"schema": SCHEMA, "twins": library}, view)


def init(args: argparse.Namespace) -> None:
    folder = Path(args.folder or "scenarios")
    sources = [entry for entry in files("pomelo.scenarios").joinpath("starter").iterdir() if entry.is_file()]
    for name in [source.name for source in sources] + list(project.FILE_NAMES):
        if (folder / name).exists():
            raise Invalid(f"{folder / name} exists; name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for source in sources:
        (folder / source.name).write_bytes(source.read_bytes())
    written = sorted(str(folder / source.name) for source in sources)
    message = f"Wrote {', '.join(written)}.\nRun it: pom scenario run {shlex.quote(str(folder))}"
    output.show(args, {"schema": SCHEMA, "files": written}, lambda _: output.say(message))


def _show_checked(reply: Json) -> None:
    for scenario in reply["scenarios"]:
        output.say((scenario["title"], "bold"), (f"  {scenario['file']}", "dim"))
        settings = f"{', '.join(scenario['twins'])}; seed: {scenario['seed_source']}"
        output.say((f"  {settings}; runs: {scenario['runs']}; timeout: {scenario['timeout']:g} s", "dim"))
        for criterion in scenario["criteria"]:
            if criterion["mode"] == "deterministic":
                output.say(("  state  ", "green"), criterion["text"])
                output.say((f"         {criterion['meaning']}", "dim"))
            else:
                style = "yellow" if criterion["fell_back"] else "cyan"
                output.say(("  judge  ", style), criterion["text"])
        for kind, lines in (("notice", scenario["notices"]), ("warning", scenario["warnings"])):
            for line in lines:
                output.say((f"  {kind}: ", "yellow"), line)
        output.say()
    for line in reply["notices"]:
        output.say(("notice: ", "yellow"), line)
    every = [criterion for scenario in reply["scenarios"] for criterion in scenario["criteria"]]
    judged = sum(criterion["mode"] == "judged" for criterion in every)
    fell = sum(criterion["fell_back"] for criterion in every)
    output.say(
        f"Valid scenarios: {len(reply['scenarios'])}. Criteria: {len(every) - judged} decided on the state, "
        f"{judged} by the judge ({fell} of them [D] lines that fall back)."
    )
