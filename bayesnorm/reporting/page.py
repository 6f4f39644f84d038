"""From a report's content to its page and its JSON.

A template extends `frame.html` and sees the content as `r`, in JSON's types, so the page can say
nothing that the JSON does not. Every value is escaped.
"""

import json
import re
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from html import escape
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from jinja2 import Environment, PackageLoader, StrictUndefined

from bayesnorm import __version__
from bayesnorm.arguments import FilePath
from bayesnorm.errors import InputError
from bayesnorm.io.files import first_bytes, replacing
from bayesnorm.model.diagnosis import counted
from bayesnorm.thresholds.rates import percent, stated

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SCHEMA_VERSIONS = {"normalizer": 1, "fcdt": 2, "verifier": 1}
_SUFFIXES = (".html", ".htm", ".json")


@dataclass(frozen=True, repr=False)
class Report:
    """A report: its `headline` in a sentence, its `html` page, and the same content as `json`."""

    headline: str
    html: str
    json: str

    @classmethod
    def of(cls, kind: str, content: Mapping[str, Any], figures: Mapping[str, "Figure"]) -> Self:
        """Render `templates/<kind>.html`. In `content`, arrays become lists and NaN null."""
        envelope = {
            "schema": f"bayesnorm.report.{kind}",
            "schema_version": SCHEMA_VERSIONS[kind],
            "bayesnorm_version": __version__,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "headline": content["headline"],
        }
        loose = json.dumps({**envelope, **content}, default=lambda array: array.tolist())
        plain = json.loads(loose, parse_constant=lambda _: None)
        images = {name: _embedded(figure) for name, figure in figures.items()}
        html = _templates().get_template(f"{kind}.html").render(r=plain, figures=images)
        return cls(content["headline"], html, json.dumps(plain, indent=1) + "\n")

    def to_dict(self) -> dict[str, Any]:
        return json.loads(self.json)

    def save(self, path: FilePath) -> None:
        """Write the page, or the JSON if `path` ends in .json. Only its owner may read it."""
        check_path(path)
        with replacing(path, _kind_of, private=True) as scratch:
            is_json = Path(path).suffix.lower() == ".json"
            scratch.write_text(self.json if is_json else self.html, encoding="utf-8")

    def __repr__(self) -> str:
        return f"<Report> {self.headline}"

    def _repr_html_(self) -> str:
        """The page in a frame of its own, so that its style leaves the notebook's alone."""
        frame = 'iframe sandbox title="Report" style="width:100%;height:40em;border:0"'
        return f'<{frame} srcdoc="{escape(self.html)}"></iframe>'


def check_path(path: FilePath, *inputs: object) -> None:
    """Refuse a path that is not a report's, or is among `inputs`, before any work is done."""
    target = Path(path).expanduser()
    if target.suffix.lower() not in _SUFFIXES:
        raise InputError(f"Cannot write a report as {path}: use a name ending in .html or .json.")
    for given in inputs:
        for source in given if isinstance(given, list | tuple) else [given]:
            if isinstance(source, str | Path) and Path(source).expanduser().resolve() == (
                target.resolve()
            ):
                raise InputError(f"The output {path} is also an input. Choose another path.")


def _embedded(figure: "Figure") -> str:
    """A figure as a data URL. In an <img>, SVG can neither run scripts nor fetch anything."""
    drawn = BytesIO()
    figure.savefig(drawn, format="svg", dpi=150, metadata={"Date": None})
    return "data:image/svg+xml;base64," + b64encode(drawn.getvalue()).decode()


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("bayesnorm.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    formats = {
        "percent": percent,
        "at_least": partial(percent, round_up=True),
        "stated": stated,
        "count": "{:,}".format,
        "number": "{:.4g}".format,
    }
    for name, write in formats.items():
        templates.filters[name] = lambda x, write=write: "\N{EN DASH}" if x is None else write(x)
    templates.filters |= {"counted": counted, "chance": lambda prob: f"{100 * prob:g}%"}
    return templates


def _kind_of(path: Path) -> bool:
    """Whether a file is a report: a page with the reports' security policy, or their JSON."""
    return re.search(rb'img-src data:;|"schema": "bayesnorm', first_bytes(1000)(path)) is not None
