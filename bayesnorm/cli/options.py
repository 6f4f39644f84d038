"""Options and output that the commands share."""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bayesnorm.cli.reading import FILE_OPTIONS
from bayesnorm.errors import InputError


def rate(text: str) -> float:
    """A fraction, written as 0.01 or as 1%."""
    return float(text.replace("%", "e-2"))


_COLUMNS = {"nargs": "+", "metavar": "COLUMN"}
# A flag is None until it is set, so that `given` leaves it out.
_FLAG: dict[str, Any] = {"action": "store_true", "default": None}
# Each option's help, and its other keywords of `add_argument`.
_SHARED: dict[str, tuple[str, dict[str, Any]]] = {
    "systems": ("score columns to fuse", _COLUMNS),
    "covariates": ("columns such as a duration or a device", _COLUMNS),
    "cohort_models": (
        "the cohort's models scored against the same probes",
        {"nargs": "+", "metavar": "FILE"},
    ),
    "distance": ("lower scores are more genuine", {"action": "store_true"}),
    "bounds": (
        "the scores' possible range",
        {"nargs": 2, "type": float, "metavar": ("LOW", "HIGH")},
    ),
    "fmr": ("the highest false-match rate", {"type": rate}),
    "level": ("VERY-HIGH, HIGH, MEDIUM-HIGH, MEDIUM or MEDIUM-LOW", {}),
    "confidence": ("one-sided (default: 0.95)", {"type": rate}),
    "by": ("columns that name groups", _COLUMNS),
    "attempts": ("how many tries a login allows (default: 1)", {"type": int}),
    "assume_independent": (
        "take each trial as another person, if there is no probe_subject",
        _FLAG,
    ),
    "extrapolate": ("answer a target beyond the data by assuming an exponential tail", _FLAG),
}
# These apply both to setting a threshold and to checking one.
CHECK_OPTIONS = ("by", "attempts", "assume_independent")


def add(parser: argparse._ActionsContainer, *names: str, **changes: Any) -> None:
    """Add options that several commands have. `changes` replace keywords of `add_argument`."""
    for name in names:
        text, settings = _SHARED[name]
        settings = {"help": text, **settings, **changes}
        parser.add_argument("--" + name.replace("_", "-"), **settings)


def add_flag(parser: argparse._ActionsContainer, flag: str, help: str) -> None:
    parser.add_argument(flag, help=help, **_FLAG)


def add_seed(parser: argparse._ActionsContainer, help: str) -> None:
    parser.add_argument("--seed", type=int, default=0, help=f"{help} (default: 0)")


def add_unknown(parser: argparse.ArgumentParser, default: str | None = "error") -> None:
    parser.add_argument(
        "--unknown",
        choices=("error", "average"),
        default=default,
        help="refuse models that were never enrolled, or take them as average models (default: "
        f"{default or 'a check sets their rows aside'})",
    )


def add_distance(parser: argparse.ArgumentParser) -> None:
    """Add the options that `distance` reads."""
    either = parser.add_mutually_exclusive_group()
    add(either, "distance")
    either.add_argument(
        "--distance-systems", nargs="+", metavar="COLUMN", help="the same, for these systems alone"
    )


def distance(arguments: argparse.Namespace) -> bool | dict[str, bool]:
    """The `distance` keyword of a fit, from --distance or --distance-systems."""
    named = arguments.distance_systems
    return dict.fromkeys(named, True) if named else arguments.distance


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The values of these options by name, without the ones that were not given."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def load_as(path: str, *kinds: type) -> Any:
    """A saved fit or threshold, which must be of one of these classes."""
    from bayesnorm.loading import load

    loaded = load(path)
    if not isinstance(loaded, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise InputError(f"{path} holds a {type(loaded).__name__}, but a {wanted} is needed here.")
    return loaded


def add_output(
    parser: argparse.ArgumentParser,
    help: str = "the file to write",
    *,
    default: str | None = None,
    required: bool = False,
) -> None:
    """Add `-o`; call `check_output` before the work starts."""
    help += f" (default: {default})" if default else ""
    parser.add_argument(
        "-o", "--output", metavar="PATH", default=default, required=required, help=help
    )


def check_output(
    arguments: argparse.Namespace, *inputs: Any, output: str | None = None, updates: bool = False
) -> None:
    """Refuse an output that cannot be written, or that would replace an input.

    The score files and the files of the reading options always count as inputs. `inputs` adds
    paths or lists of paths; leave one out if the output holds all that it held. `output` is for a
    path other than `-o`. A command that `updates` a saved file has that in place of score files.
    """
    from bayesnorm.io.files import writable

    output = output or arguments.output
    if output is None:
        return
    target = writable(output)
    files = [
        getattr(arguments, name, None) for name in FILE_OPTIONS if name != "files" or not updates
    ]
    for group in filter(None, [*files, *inputs]):
        for path in group if isinstance(group, list | tuple) else [group]:
            source = Path(path).expanduser()
            if source.exists() and _holds(source, target):
                raise InputError(f"The output {output} is also an input. Choose another path.")


def require_distinct(paths: list[str], message: str) -> None:
    """Refuse outputs of which two are the same file."""
    if len({Path(path).expanduser().resolve() for path in paths}) < len(paths):
        raise InputError(message)


def emit(arguments: argparse.Namespace, result: Mapping[str, Any], text: str) -> None:
    """Print `result` as strict JSON under `--json`, and otherwise `text`."""
    if arguments.json:
        loose = json.dumps(result, default=lambda x: str(x) if isinstance(x, Path) else x.tolist())
        # Reading it back turns NaN and infinity into null.
        text = json.dumps(json.loads(loose, parse_constant=lambda _: None), indent=2)
    print(text)


def _holds(source: Path, target: Path) -> bool:
    """Whether reading `source` reads `target`, or would once that is written."""
    if not source.is_dir():
        return target.exists() and source.samefile(target)
    from bayesnorm.trials.sources import is_parquet
    from bayesnorm.trials.writing import is_parquet_name

    inside = target.is_relative_to(source.resolve())
    return inside and (is_parquet_name(target) or is_parquet(target))
