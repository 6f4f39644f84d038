"""Imports point one way, also inside functions, and the heavy libraries stay where they belong."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "bayesnorm"
LAYERS = [
    "errors arguments constants display jit",
    "io",
    "trials",
    "data",
    "model simulation cohort",
    "thresholds embeddings",
    "metrics",
    "normalizers fcdt",
    "verifier",
    "loading migrations plots",
    "comparison planning reporting",
    "cli __main__",
]
LAYER = {name: number for number, names in enumerate(LAYERS) for name in names.split()}
HOMES = dict.fromkeys(("pymc", "pytensor", "nutpie", "arviz"), "model") | {"matplotlib": "plots"}
TREES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"
}


def imported(*nodes):
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_modules(*nodes):
    names = {n.removeprefix("bayesnorm.") for n in imported(*nodes) if n.startswith("bayesnorm.")}
    return {name if name in TREES else name.rpartition(".")[0] for name in names} & TREES.keys()


def part(module):
    return module.split(".")[0]


def test_no_module_is_in_a_circle():
    graph = {module: own_modules(tree) for module, tree in TREES.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(TREES)


def test_imports_point_down():
    upward = [
        (module, other)
        for module, tree in TREES.items()
        for other in own_modules(tree)
        if LAYER[part(other)] > LAYER[part(module)]
    ]
    assert upward == []


def test_heavy_libraries_load_only_where_they_belong():
    for module, tree in TREES.items():
        running = [node for node in tree.body if not isinstance(node, ast.If)]  # not for typing
        for name in imported(*running):
            assert HOMES.get(part(name), part(module)) == part(module), f"{module} imports {name}"


def test_no_other_folder_loads_pymc_on_import():
    at_top = {
        module: own_modules(*(node for node in tree.body if isinstance(node, ast.ImportFrom)))
        for module, tree in TREES.items()
    }
    loading = {"model.libraries"}
    for module in TopologicalSorter(at_top).static_order():
        if at_top[module] & loading:
            loading.add(module)
    assert set(map(part, loading)) == {"model"}


def test_only_evidence_builds_a_tail():
    users = {module for module, tree in TREES.items() if "thresholds.bound" in own_modules(tree)}
    assert users == {"thresholds.evidence"}


def test_every_part_has_a_layer():
    assert set(map(part, TREES)) == LAYER.keys()
