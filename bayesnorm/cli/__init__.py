"""The command line: a thin shell over the library.

Each command is a module with `configure(parser)` and `run(arguments)`. The first line of its
docstring is its summary. Commands import the library inside `run`, so `--help` loads nothing heavy.
A `run` that makes a check returns whether it gives an alert, which sets the exit status.
"""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from bayesnorm import __version__
from bayesnorm.errors import BayesnormError

COMMANDS = (
    "demo",
    "pairs",
    "attach",
    "fit",
    "score",
    "enroll",
    "plan",
    "threshold",
    "evaluate",
    "compare",
    "fcdt",
    "report",
)
ALERT = 3  # 1 is an error, and 2 a wrong use of the options


class _Once(argparse.Action):
    """Store an option's value. argparse's own action would silently keep the last of several."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        given = vars(namespace).setdefault("_given", set())
        if self.dest in given:
            advice = "List all its values after one." if self.nargs == "+" else "Keep one."
            parser.error(f"{option_string} is given twice. {advice}")
        given.add(self.dest)
        setattr(namespace, self.dest, values)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bayesnorm",
        description="Normalise verification scores per model, and set thresholds that hold.",
        epilog=f"Exit status: 0 done, 1 error, 2 wrong options, {ALERT} a check gave an alert.",
    )
    parser.add_argument("--version", action="version", version=f"bayesnorm {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"{__name__}.{name}")
        description = module.__doc__ or name
        command = commands.add_parser(
            name,
            help=description.splitlines()[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.register("action", None, _Once)
        module.configure(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.set_defaults(run=module.run, command=command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # an id may not exist in the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if argv is None else argv)
    arguments, left_over = build_parser().parse_known_args(words)
    if left_over:  # argparse otherwise misses files that follow an option
        arguments = arguments.command.parse_intermixed_args(words[1:])
    try:
        alert = arguments.run(arguments)
    except BrokenPipeError:  # the reader, such as `head`, has all that it wanted
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (BayesnormError, OSError) as error:
        print(f"bayesnorm: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return ALERT if alert else 0
