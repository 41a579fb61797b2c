"""Imports point one way, and each heavy library has one home."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest
from support.commands import WASTEFUL
from support.tools import ROOT

import tirlint

LAYERS = [
    {
        "errors",
        "folders",
        "limits",
        "processes",
        "progress",
        "records",
        "settings",
        "source",
        "targets",
    },
    {"workers"},
    {"ir"},
    {"syntax"},
    {"arith"},
    {"analysis"},
    {"transform"},
    {"elaboration"},
    {"proof"},  # It must know nothing of the rewrites and the optimizer that it checks.
    {"rewrite"},
    {"optimizer"},
    {"rules"},
    {"backends"},
    {"workspace"},
    {"jobs"},
    {"report"},
    {"api"},
    {"server"},
    {"cli", "tilelang", "tvm"},
    {"__init__", "__main__"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
HOMES = {
    "islpy": "arith/sets.py",
    "sympy": "arith/symbolic.py",
    "lark": "syntax/",
    "click": "cli/",
    "pygls": "server/",
    "lsprotocol": "server/",
    "tvm": "tvm/",
    "tilelang": "tilelang/",
}
PACKAGE = ROOT / "tirlint"
MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))


def imports(module):
    for node in ast.walk(ast.parse((PACKAGE / module).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_only_to_earlier_layers():
    wrong = [
        f"{module} imports {'.'.join(name)}"
        for module in MODULES
        for name in imports(module)
        if name[0] == "tirlint" and LEVEL[name[1]] > LEVEL[module.parts[0].removesuffix(".py")]
    ]
    assert wrong == []


def test_no_files_import_each_other_in_a_circle():
    files = {
        (
            "tirlint",
            *module.with_suffix("").parts[: -1 if module.stem == "__init__" else None],
        ): module
        for module in MODULES
    }
    graph = {
        module: {files.get(tuple(name)) or files.get(tuple(name[:-1])) for name in imports(module)}
        - {None, module}
        for module in MODULES
    }
    assert sum(map(len, graph.values())) > len(MODULES)
    TopologicalSorter(graph).prepare()  # Raises with the circle.


@pytest.mark.parametrize(("library", "home"), HOMES.items())
def test_a_library_is_imported_in_one_place(library, home):
    users = {
        module.as_posix()
        for module in MODULES
        if any(name[0] == library for name in imports(module))
    }
    assert users and all(user.startswith(home) for user in users), users


def test_checking_loads_no_heavy_library():
    code = "import sys, tirlint; tirlint.check(sys.stdin.read()); print({'numpy', 'sympy', 'rich'} & set(sys.modules))"
    done = subprocess.run(
        [sys.executable, "-c", code], input=WASTEFUL, capture_output=True, encoding="utf-8"
    )
    assert done.stdout == "set()\n", done.stderr


def test_no_module_takes_the_name_of_a_function():
    """Importing it would put the module in the function's place."""
    assert not set(tirlint.__all__) & {module.parts[0].removesuffix(".py") for module in MODULES}
