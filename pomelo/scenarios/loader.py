"""Finding scenario files, and reading each into a `Scenario`."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pomelo import twins
from pomelo.core import texts
from pomelo.core.errors import Invalid
from pomelo.core.settings import MAX_PROMPT_BYTES
from pomelo.scenarios import config, criteria, outline, project, seeds
from pomelo.scenarios.outline import CONFIG, CRITERIA, EXPECTED, PROMPT, SEED, SETUP
from pomelo.scenarios.results import Selection
from pomelo.scenarios.scenario import Criterion, Scenario

_LIKE_A_SCENARIO = re.compile(
    r"^[^\S\n]*(#+\s*(prompt|task|success criteria)\W*$|[-*+]\s*\[(d|p|code|model)[]: ])", re.I | re.M
)
_MOST_HINTS = 10  # finding the nearest wording is slow
_NOTES = ("readme.md", "claude.md", "agents.md", "changelog.md", "contributing.md")


def load_all(paths: Sequence[Path], cwd: Path, tags: Sequence[str] = ()) -> tuple[list[Scenario], list[str]]:
    """Return the scenarios that have any of `tags`, and notices for the user.

    With no paths, they are looked for in the project's `tasks`. Raise `Invalid` for the first bad
    file, with the others in its `output` detail.
    """
    notices: list[str] = []
    files = {}  # by real path, so that a file named twice is read once
    for path in _located(paths, cwd):
        for file in _files(path, notices):
            files[os.path.realpath(file)] = file
    scenarios = []
    errors = []
    for file in files.values():
        try:
            scenarios.append(load(file, project_of(file, cwd)))
        except Invalid as error:
            errors.append(error.message)
    if errors:
        first, *rest = dict.fromkeys(errors)
        raise Invalid(first, details={"output": "\n".join(rest)} if rest else None)
    wanted = _tags(tags)
    if not wanted:
        return scenarios, notices
    chosen = [scenario for scenario in scenarios if wanted & {tag.lower() for tag in scenario.tags}]
    known = sorted({tag for scenario in scenarios for tag in scenario.tags})
    unknown = sorted(wanted - {tag.lower() for tag in known})
    if unknown:
        message = f"no scenario has the tag {' or '.join(unknown)}; their tags are: {', '.join(known) or 'none'}"
        left_out = {tag.lower() for tag in known} - wanted
        if not chosen or any(twins.is_typo(tag, other) for tag in unknown for other in left_out):
            raise Invalid(message)
        notices.append(message)
    return chosen, notices


def selection(paths: Sequence[Path], cwd: Path, tags: Sequence[str]) -> Selection | None:
    """Return what `load_all` was asked for, or None if the caller named neither paths nor tags.

    Files that are all the scenarios of their folder stand for the folder, since a shell turns
    `*.md` into that.
    """
    if not paths and not tags:
        return None
    located = _located(paths, cwd)
    trees = [path for path in located if path.is_dir()]
    files = set(located) - set(trees)
    folders = []
    for parent in sorted({file.parent for file in files}):
        if not any(_is_scenario(file) for file in _markdown_in(parent) if file not in files):
            folders.append(_shown(parent))
    return Selection(trees=[_shown(tree) for tree in trees], folders=folders, tags=sorted(_tags(tags)))


def project_of(file: Path | str, cwd: Path) -> project.Project:
    """Return the project of a scenario file: the nearest one above it, or else above `cwd`."""
    return project.find(Path(os.path.abspath(file)).parent, cwd)


def load(file: Path, defaults: project.Project) -> Scenario:
    return parse(texts.read(file), file, defaults)


def parse(text: str, file: Path, defaults: project.Project) -> Scenario:
    """Read a scenario's text. `file` names it in messages, and its seed files lie beside that."""
    source = _shown(file)
    if "\0" in text:
        raise Invalid(f"{source}:1: not UTF-8 text (it holds NUL bytes); save the file as UTF-8")
    parts = outline.parse(text, source)
    prompt = _required(parts, PROMPT, source)
    for name, section in parts.sections.items():
        if name not in (SETUP, SEED) and len(section.text.encode()) > MAX_PROMPT_BYTES:
            raise section.error(section.line, f"`## {name}` is larger than the limit of 1 MiB")
    lines, notices = criteria.parse(_required(parts, CRITERIA, source))
    unscored = [parts.sections[name] for name in (SETUP, SEED, EXPECTED) if name in parts.sections]
    for section in parts.others + unscored:
        criteria.refuse_strays(section)

    settings = config.Config()
    line_of_key: dict[str, int] = {}
    if CONFIG in parts.sections:
        settings, line_of_key = config.parse(parts.sections[CONFIG])
    if settings.twins:
        names = _twins(settings.twins, f"{source}:{line_of_key['twins']}")
    else:
        names = _twins(defaults.twins or ["github"], str(defaults.file))
    tags = list(settings.tags)
    if settings.kind:
        tags.append(settings.kind)
    threshold = settings.pass_threshold
    if threshold is None:
        threshold = defaults.pass_threshold

    if settings.seed == "default":
        found = seeds.sources(parts, file)
        for other in found[1:]:
            notices.append(f"{source}: the seed in {found[0].name} is used, not {other.name}")
    else:
        found = [seeds.variant(file, settings.seed, f"{source}:{line_of_key['seed']}")]
    seed = found[0] if found else None

    resolved = [_resolve(line, names, source) for line in lines]
    unknown = [criterion for criterion in resolved if criterion.fell_back]
    for criterion in unknown[:_MOST_HINTS]:
        criterion.nearest = twins.nearest(criterion.text, criterion.scope(names))
    notices += [_fallback_notice(criterion, source) for criterion in unknown]
    return Scenario(
        title=parts.title,
        file=source,
        prompt=prompt.text,
        expected=parts.sections[EXPECTED].text if EXPECTED in parts.sections else "",
        criteria=resolved,
        seeds=seeds.by_twin(seed, names),
        seed_source=seed.name if seed else "the twin's default",
        timeout=settings.timeout,
        runs=settings.runs,
        judge=settings.judge or None,
        tags=tags,
        pass_threshold=threshold,
        notices=notices,
    )


def _shown(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")


def _located(paths: Sequence[Path], cwd: Path) -> list[Path]:
    """Return the paths as this process can open them, or the project's `tasks` if there are none."""
    if not paths:
        found = project.find(cwd)
        folder = found.path(found.tasks)
        if folder is None:
            raise Invalid("name a scenario file or a folder of them")
        paths = [Path(os.path.relpath(folder, cwd))]
    if cwd == Path.cwd():
        return list(paths)
    return [cwd / path for path in paths]


def _tags(given: Sequence[str]) -> set[str]:
    return {tag.strip().lower() for option in given for tag in option.split(",")}


def _files(path: Path, notices: list[str]) -> list[Path]:
    """Return a named file, or the Markdown files in and below a folder that look like scenarios."""
    if not path.is_dir():
        return [path]
    found = []
    for file in _markdown(path):
        if _is_scenario(file):
            found.append(file)
        else:
            notices.append(f"{file}: skipped, since it has neither a prompt nor criteria")
    if not found:
        raise Invalid(f"{path} holds no scenario files; `pom scenario init` writes one")
    return found


def _is_scenario(file: Path) -> bool:
    try:
        return bool(_LIKE_A_SCENARIO.search(texts.read(file).replace("\0", "")))
    except Invalid:
        return True  # it is reported with the other bad files


def _is_markdown(name: str) -> bool:
    name = name.lower()
    return name.endswith((".md", ".markdown")) and not name.startswith(".") and name not in _NOTES


def _markdown_in(folder: Path) -> list[Path]:
    return [file for file in folder.iterdir() if _is_markdown(file.name)]


def _markdown(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise Invalid(f"cannot read {error.filename}: {error.strerror}")

    for folder, subfolders, names in os.walk(root, onerror=refuse):
        subfolders[:] = sorted(name for name in subfolders if name[0] != "." and name != "node_modules")
        if "batch.json" in names and Path(folder) != root:  # the artifacts of a batch
            subfolders.clear()
        for name in sorted(names):
            if _is_markdown(name):
                yield Path(folder, name)


def _required(parts: outline.Outline, name: str, source: str) -> outline.Section:
    section = parts.sections.get(name)
    if section is None:
        raise Invalid(f"{source}:1: no `## {name}` section; add one")
    if not section.text:
        raise section.error(section.line, f"`## {name}` is empty; write it below the heading")
    return section


def _twins(written: list[str], where: str) -> list[str]:
    try:
        return list(dict.fromkeys(twins.service(name).name for name in written))
    except Invalid as error:
        raise Invalid(f"{where}: {error}") from None


def _resolve(line: criteria.Line, names: list[str], source: str) -> Criterion:
    """Decide whether a line is checked on the twins' state or left to the judge."""
    criterion = Criterion(text=line.text, mode="judged", line=line.number, twin=line.twin)
    if line.twin and line.twin not in names:
        advice = f"add it to `twins` or use {' or '.join(names)}"
        raise Invalid(f"{source}:{line.number}: `{line.twin}` is not a twin of this scenario; {advice}")
    if line.deterministic:
        try:
            check = twins.match(line.text, criterion.scope(names))
        except Invalid as error:
            raise Invalid(f"{source}:{line.number}: {error}") from None
        if check:
            criterion.mode = "deterministic"
            criterion.meaning = check.meaning
        else:
            criterion.fell_back = True
    return criterion


def _fallback_notice(criterion: Criterion, source: str) -> str:
    hint = "see `pom scenario criteria`"
    if criterion.nearest:
        hint = f"the nearest is: {criterion.nearest}"
    return f"{source}:{criterion.line}: not a known [D] wording, so it falls back to the judge; {hint}"
