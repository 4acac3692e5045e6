"""Splitting a scenario's Markdown into its title and sections."""

import re
from dataclasses import dataclass, field
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, html_block
from markdown_it.token import Token

from pomelo.core.documents import MAX_DEPTH
from pomelo.core.errors import Invalid
from pomelo.core.hints import nearest

SETUP = "Setup"
SEED = "Seed State"
PROMPT = "Prompt"
EXPECTED = "Expected Behavior"
CRITERIA = "Success Criteria"
CONFIG = "Config"
NAMES = {name.lower(): name for name in (SETUP, SEED, PROMPT, EXPECTED, CRITERIA, CONFIG)} | {
    "expected behaviour": EXPECTED,
    "configuration": CONFIG,
    "seed": SEED,
}
ALIASES = {"task": PROMPT, "checks": CRITERIA}  # used only where the main name is absent
MAX_LINES = 1_000_000
MAX_TEXT_LINES = 50_000  # outside code blocks, where a line costs far more
_MARKUP = re.compile(r"^[-#*+.)\d ]*+\u00a0[-#*+.)\d \u00a0]*", re.MULTILINE)


@dataclass
class Section:
    """The lines under a heading. Tokens' maps count from the top of the file."""

    source: str
    name: str
    line: int
    first_line: int
    lines: list[str]
    tokens: list[Token]

    @property
    def text(self) -> str:
        return "\n".join(self.lines).strip("\n")

    def code_blocks(self, *languages: str) -> list[tuple[str, int]]:
        """Return the text and first line of each block in one of `languages`, or of every block."""
        blocks = []
        for token in self.tokens:
            if token.type not in ("fence", "code_block"):
                continue
            language = token.info.strip().lower().split(" ")[0]
            if languages and language not in languages:
                continue
            first_line = line_of(token)
            if token.type == "fence":
                first_line += 1
            blocks.append((token.content, first_line))
        return blocks

    def error(self, line: int, message: str) -> Invalid:
        return Invalid(f"{self.source}:{line}: {message}")


@dataclass
class Outline:
    """A scenario's known sections by name. `others` are the text under the title, and the rest."""

    title: str
    sections: dict[str, Section] = field(default_factory=dict)
    others: list[Section] = field(default_factory=list)


def line_of(token: Token) -> int:
    return token.map[0] + 1 if token.map else 1


def parse(text: str, source: str) -> Outline:
    if text.count("\n") > MAX_LINES:
        raise Invalid(f"{source} is longer than the limit of {MAX_LINES:,} lines; put its seed in a .seed.json file")
    lines = [line.rstrip() for line in text.split("\n")]
    # Text pasted from a page or a word processor has no-break spaces where Markdown needs plain
    # ones.
    markdown = _MARKUP.sub(lambda found: found[0].replace("\u00a0", " "), "\n".join(lines))
    tokens = _MARKDOWN.parse(markdown + "\n", {"source": source, "read": set()})
    _refuse_unclosed(tokens, source)
    title, *starts = _headings(tokens, source)
    outline = Outline(tokens[title + 1].content)
    bounds = pairwise([title, *starts, len(tokens)])
    preamble, *sections = [_section(tokens, start, end, lines, source) for start, end in bounds]
    outline.others.append(preamble)
    # Main names are placed first, since an alias counts only where its main name is absent.
    for section in sorted(sections, key=lambda section: _key(section.name) in ALIASES):
        _place(section, outline)
    _refuse_misplaced_headings(outline)
    return outline


def _comment(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parse only comments as HTML: a prompt's `<context>` tag would swallow the heading below it."""
    at = state.bMarks[start] + state.tShift[start]
    return state.src.startswith("<!--", at) and html_block(state, start, end, silent)


def _count(state: StateBlock, start: int, _end: int, _silent: bool) -> bool:
    """Stop the parser at the limit of lines. As a rule of the parser, this matches nothing."""
    state.env["read"].add(start)
    if len(state.env["read"]) > MAX_TEXT_LINES or len(state.tokens) > 10 * MAX_TEXT_LINES:  # as in "- - - x"
        where = f"{state.env['source']}:{start + 1}"
        raise Invalid(f"{where}: more text than the limit of {MAX_TEXT_LINES:,} lines; put data in a code block")
    return False


_MARKDOWN = MarkdownIt("commonmark", {"maxNesting": MAX_DEPTH + 2}).disable(["inline", "reference"])
_MARKDOWN.block.ruler.at("html_block", _comment, {"alt": ["paragraph", "blockquote"]})
_MARKDOWN.block.ruler.before("code", "count", _count, {"alt": ["paragraph"]})


def _key(heading: str) -> str:
    return " ".join(heading.strip("*_`: ").lower().split())


def _refuse_unclosed(tokens: list[Token], source: str) -> None:
    """Refuse an open comment, an open fence and deep nesting, which hide the rest of the file."""
    for token in tokens:
        where = f"{source}:{line_of(token)}"
        if token.level > MAX_DEPTH:
            raise Invalid(f"{where}: nested deeper than the limit of {MAX_DEPTH}")
        if token.type == "html_block" and "-->" not in token.content:
            raise Invalid(f"{where}: this comment never ends; close it with -->")
        if token.type == "fence" and token.map and token.level == 0:
            closed = token.map[1] - token.map[0] == token.content.count("\n") + 2
            if not closed and re.search(r"^(## |[-*] \[)", token.content, re.MULTILINE):
                raise Invalid(f"{where}: this code block never ends; close it with {token.markup}")


def _headings(tokens: list[Token], source: str) -> list[int]:
    """Return the index of the title's token, then of each heading that starts a section."""
    found: list[int] = []
    for index, token in enumerate(tokens):
        if token.type != "heading_open" or token.level:
            continue
        name = tokens[index + 1].content
        known = _key(name) in NAMES or (token.tag == "h2" and _key(name) in ALIASES)
        if not found:
            if token.tag == "h1" and name:
                found.append(index)
            elif known:
                break
        # Text above a `---` rule is a heading to Markdown, and so is a YAML comment.
        elif token.markup == "##" or (known and token.tag in ("h1", "h2")):
            found.append(index)
    if not found:
        raise Invalid(f"{source}:1: no title; begin the file with `# ` and the scenario's name")
    return found


def _section(tokens: list[Token], start: int, end: int, lines: list[str], source: str) -> Section:
    top, first = tokens[start].map or (0, 0)
    last = line_of(tokens[end]) - 1 if end < len(tokens) else len(lines)
    name = tokens[start + 1].content
    return Section(source, name, top + 1, first + 1, lines[first:last], tokens[start + 3 : end])


def _place(section: Section, outline: Outline) -> None:
    key = _key(section.name)
    name = NAMES.get(key) or ALIASES.get(key)
    earlier = outline.sections.get(name or "")
    if name and not earlier:
        outline.sections[name] = section
    elif earlier and (key in NAMES or key == _key(earlier.name)):
        raise section.error(section.line, f"`## {name}` is already on line {earlier.line}; join the two")
    else:
        outline.others.append(section)


def _refuse_misplaced_headings(outline: Outline) -> None:
    """Refuse a mistyped heading, which would drop its section or show it to the agent."""
    absent = {key: name for key, name in NAMES.items() if name not in outline.sections}
    for section in outline.others[1:]:
        meant = nearest(_key(section.name), absent, cutoff=0.8)
        if meant:
            message = f"unknown section `## {section.name}`; did you mean `## {absent[meant]}`?"
            raise section.error(section.line, message)
    for section in (*outline.sections.values(), *outline.others):
        for opener, token in pairwise(section.tokens):
            if token.type != "inline":
                continue
            for offset, line in enumerate(token.content.split("\n")):
                like_heading = opener.type == "heading_open" or line.lstrip().startswith("#")
                name = absent.get(_key(line.strip().lstrip("#")))
                may_be_text = name in (SETUP, SEED) and section.name != outline.title
                if like_heading and name and not may_be_text:
                    message = f"write this heading as `## {name}`, or rename it if it is part of the text"
                    raise section.error(line_of(token) + offset, message)
