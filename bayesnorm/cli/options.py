"""Options and output that the commands share."""

import argparse
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bayesnorm.cli.reading import FILE_OPTIONS
from bayesnorm.errors import InputError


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
    arguments: argparse.Namespace, *inputs: Any, output: str | None = None, of_scores: bool = False
) -> None:
    """Refuse an output that cannot be written, or that would replace an input or a score file.

    The score files and the files of the reading options always count as inputs. `inputs` adds
    paths or lists of paths; leave one out if the output holds all that it held. `output` is for a
    path other than `-o`. An output `of_scores` must call `require_no_scores` with its columns.
    """
    from bayesnorm.io.files import writable
    from bayesnorm.trials.writing import require_no_scores

    output = output or arguments.output
    if output is None:
        return
    target = writable(output)
    given = [getattr(arguments, name, None) for name in FILE_OPTIONS]
    for group in filter(None, [*given, *inputs]):
        for path in group if isinstance(group, list | tuple) else [group]:
            source = Path(path).expanduser()
            if source.exists() and _holds(source, target):
                raise InputError(f"The output {output} is also an input. Choose another path.")
    if not of_scores:
        require_no_scores(output)


def emit(arguments: argparse.Namespace, result: Mapping[str, Any], text: str) -> None:
    """Print `result` as strict JSON under `--json`, and otherwise `text`."""
    print(json.dumps(_plain(result), indent=2, allow_nan=False) if arguments.json else text)


def _holds(source: Path, target: Path) -> bool:
    """Whether reading `source` reads `target`, or would once that is written."""
    if not source.is_dir():
        return target.exists() and source.samefile(target)
    from bayesnorm.trials.sources import is_parquet
    from bayesnorm.trials.writing import is_parquet_name

    inside = target.is_relative_to(source.resolve())
    return inside and (is_parquet_name(target) or is_parquet(target))


def _plain(value: Any) -> Any:
    """`value` in JSON's own types; NaN and infinity become null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
