"""The layers of the source, which docs/architecture.md describes."""

import ast
from collections import Counter
from functools import cache
from graphlib import TopologicalSorter

from tests.paths import ROOT

# Each may import only those before it. "" stands for the other modules at the top level.
LAYERS = [
    *("", "mxfp4", "moe", "aiter_facts", "code", "speed", "emulate", "problems", "preflight"),
    *("inlining", "backends", "variants", "targets", "offtarget", "evaluate", "results"),
    *("starter", "leaderboard", "report", "tuning", "adopt", "api", "cli", "__main__"),
]


@cache
def trees():
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "harness").rglob("*.py")
    }
    return {name: ast.parse(path.read_bytes()) for name, path in files.items()}


def imports_of(module):
    """Return the modules of ours that one imports, inside its functions too."""
    named = set()
    for node in ast.walk(trees()[module]):
        if isinstance(node, ast.Import):
            named.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            named.update(name if name in trees() else node.module for name in inner)
    return (named & trees().keys()) - {module}


def package_of(module):
    name = [*module.split("."), ""][1]
    return name if name in LAYERS or (ROOT / "harness" / name).is_dir() else ""


def test_no_import_goes_round_in_a_circle():
    graph = {module: imports_of(module) for module in trees()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph) > 300


def test_no_package_imports_from_a_later_layer():
    upward = [
        (module, imported)
        for module in trees()
        for imported in imports_of(module)
        if LAYERS.index(package_of(imported)) > LAYERS.index(package_of(module))
    ]
    assert sorted(upward) == []


def test_a_class_name_has_one_meaning_in_a_package():
    """Each engine counts as a package."""
    classes = Counter(
        (package_of(module), module.startswith("harness.emulate.tiles"), node.name)
        for module, tree in trees().items()
        for node in tree.body
        if isinstance(node, ast.ClassDef) and node.name[0] != "_" and ".stand_in" not in module
    )
    assert [name for name, count in classes.items() if count > 1] == []


def test_only_one_module_and_the_debugger_walk_the_stack():
    ways = {"_getframe", "currentframe", "f_back", "extract_stack", "walk_stack"}
    walkers = {
        module
        for module, tree in trees().items()
        if any(isinstance(node, ast.Attribute) and node.attr in ways for node in ast.walk(tree))
    }
    assert walkers == {"harness.offtarget.callers", "harness.evaluate.runner.debugger"}
