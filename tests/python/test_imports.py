"""No module of the package imports itself, by however long a way."""

import ast
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest
from support import ROOT


def imports_of(file: Path, package: str, modules: set[str]) -> Iterator[str]:
    """Imports inside functions and through importlib count too, since they only hide a circle."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                base = resolve_name("." * level + (module or ""), package)
                for alias in names:
                    yield f"{base}.{alias.name}" if f"{base}.{alias.name}" in modules else base
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                if ast.unparse(function).endswith("import_module"):
                    yield resolve_name(name, package)


def circle_in(folder: Path) -> set[str]:
    files = {}
    for file in folder.rglob("*.py"):
        package = ".".join(file.parent.relative_to(folder.parent).parts)
        files[package if file.stem == "__init__" else f"{package}.{file.stem}"] = file, package
    modules = {*files, f"{folder.name}._core"}
    graph = {name: set(imports_of(*place, modules)) for name, place in files.items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return set(error.args[1])
    return set()


def test_the_package_has_no_import_circle() -> None:
    assert circle_in(ROOT / "python/tensorferry") == set()


@pytest.mark.parametrize(
    "way_back",
    [
        "import pkg.a",
        "from pkg import a",
        "from ..a import name",
        "def late():\n    from pkg.a import name",
        "def late():\n    return importlib.import_module('pkg.a')",
    ],
)
def test_a_circle_is_found(way_back: str, tmp_path: Path) -> None:
    (tmp_path / "pkg/inner").mkdir(parents=True)
    (tmp_path / "pkg/a.py").write_text("from pkg.inner.b import name")
    (tmp_path / "pkg/inner/b.py").write_text(way_back)
    assert circle_in(tmp_path / "pkg") == {"pkg.a", "pkg.inner.b"}
