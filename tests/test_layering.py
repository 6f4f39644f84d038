"""Imports point one way, and the heavy libraries stay where they belong."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "bayesnorm"
LAYERS = [
    "errors arguments files tables storage gmm",
    "trials",
    "statistics metrics cohort simulation",
    "inference",
    "normalizers",
    "thresholds",
    "diagnostics fcdt comparison",
    "plots",
    "reporting",
    "cli __main__",
]
LAYER = {name: number for number, names in enumerate(LAYERS) for name in names.split()}
HOMES = {"pymc": "inference", "pytensor": "inference", "nutpie": "inference", "matplotlib": "plots"}


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("part", [path.stem for path in PACKAGE.iterdir() if path.stem in LAYER])
def test_imports_point_down(part):
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/*.py")]:
        module = ast.parse(path.read_text())
        # A method such as Normalizer.threshold reaches up, but only when it is called.
        for name in imported(module.body):
            package, other, *_ = [*name.split("."), ""]
            if package == "bayesnorm" and other in LAYER:
                assert LAYER[other] <= LAYER[part], f"{path.name} imports {name}"
                assert other != "inference" or part == "inference", f"{path.name} imports {name}"
        running = [node for node in module.body if not isinstance(node, ast.If)]  # not for typing
        for name in imported(inner for node in running for inner in ast.walk(node)):
            assert HOMES.get(name.split(".")[0], part) == part, f"{path.name} imports {name}"


def test_every_part_has_a_layer():
    parts = {path.stem for path in PACKAGE.iterdir()} - {"__init__", "__pycache__", "py"}
    assert parts == LAYER.keys()
