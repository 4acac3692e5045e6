"""argparse, with Pomelo's errors, and the arguments that several commands share."""

import argparse
import json
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from pomelo.core import texts
from pomelo.core.errors import Invalid
from pomelo.core.settings import MAX_PROMPT_BYTES

if TYPE_CHECKING:
    from pomelo.client.transport import Transport

Run = Callable[[argparse.Namespace], int | None]


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        # Left to itself argparse imports shutil for the width, at each argument of each command.
        super().__init__(prog, max_help_position=32, width=100)


class _StoreOnce(argparse.Action):
    """Stores an argument's value once. argparse's own action lets a second silently replace it."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        if parser.given.setdefault(self.dest, values) != values:
            parser.error(f"{option} takes one value, and was given two that differ")
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    """A parser that raises `Invalid`. `given` has the value of each argument read so far."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"formatter_class": _Formatter, "allow_abbrev": False, **options})
        self.given: dict[str, Any] = {}
        for name in (None, "store"):
            self.register("action", name, _StoreOnce)

    def error(self, message: str) -> NoReturn:
        raise Invalid(f"{message}; see `{self.prog} --help`")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        """Let an optional positional follow an option, which argparse does only from Python 3.12."""
        self.given.clear()
        namespace, rest = super().parse_known_args(args, namespace)
        for action in self._actions:
            is_optional_positional = not action.option_strings and action.nargs == "?"
            if not is_optional_positional or getattr(namespace, action.dest) is not None or not rest:
                continue
            if rest[0] == "--":
                if len(rest) > 1:
                    setattr(namespace, action.dest, rest[1])
                    del rest[:2]
            elif not rest[0].startswith("-") or " " in rest[0]:
                setattr(namespace, action.dest, rest.pop(0))
        return namespace, rest


class RequestOptions:
    """Adds the options whose values go into a request as they are, and lists them so that no command repeats them."""

    def __init__(self, parser: Any) -> None:
        """`parser` is a `Parser`, or one of its argument groups."""
        self._parser = parser
        self._names: list[str] = []
        parser.set_defaults(request_options=self._names)

    def add_argument(self, *flags: str, **options: Any) -> None:
        action = self._parser.add_argument(*flags, **options)
        self._names.append(action.dest)

    @staticmethod
    def values(args: argparse.Namespace) -> dict[str, Any]:
        """Return the value of each of these options of the command that was parsed, by its field in the request."""
        return {name: getattr(args, name) for name in args.request_options}


def command(commands: Any, name: str, run: Run, summary: str, example: str = "", aliases: Sequence[str] = ()) -> Parser:
    """Add a sub-command that takes --json, and return its parser."""
    epilog = None
    if example:
        epilog = "example:\n  " + example.replace("\n", "\n  ")
    parser: Parser = commands.add_parser(name, aliases=aliases, help=summary, description=summary, epilog=epilog)
    return runs(parser, run)


def runs(parser: Parser, run: Run) -> Parser:
    """Make `run` the parser's command, and add the options that choose the format of its output."""
    parser.add_argument("--json", action="store_true", help="print one line of JSON")
    parser.add_argument("-o", "--output", choices=["table", "json"], default=argparse.SUPPRESS, help=argparse.SUPPRESS)
    parser.set_defaults(run=run)
    return parser


def connect(args: argparse.Namespace) -> "Transport":
    from pomelo.client.transport import Transport

    return Transport(project_folder(args), workspace=args.in_workspace)


def project_folder(args: argparse.Namespace) -> str:
    """Return the folder of the file that --config names, or else the current one."""
    if not args.project_file:
        return os.getcwd()
    if not os.path.isfile(args.project_file) or os.path.basename(args.project_file) not in ("pom.yml", "pom.yaml"):
        raise Invalid(f"--config must name a project's pom.yml, and {args.project_file} is none")
    return os.path.dirname(os.path.abspath(str(args.project_file)))


def duration(text: str) -> float:
    from pomelo.core import durations

    return durations.parse(text)


def filled(text: str) -> str:
    """Refuse an empty value, such as an unset shell variable, which would switch an option off."""
    if not text.strip():
        raise argparse.ArgumentTypeError("its value is empty")
    return text


def text_file(path: str) -> str:
    """Return the text of a prompt's file; `-` is stdin."""
    return texts.read(texts.STDIN if path == "-" else path, MAX_PROMPT_BYTES)


def json_object(source: str) -> dict[str, Any]:
    """Return a JSON object that is given inline or as a file's path."""
    inline = source.lstrip().startswith("{")
    try:
        value = json.loads(source if inline else text_file(source))
    except (ValueError, RecursionError) as error:
        name = "the inline value" if inline else source
        raise Invalid(f"{name} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise Invalid(f"{source} must hold a JSON object")
    return value
