import ast
from pathlib import Path

import pytest

import evinterp
from evinterp.cli import app

ROOT = Path(evinterp.__file__).parent
VOCABULARY = {path.stem for path in ROOT.glob("*.py")} - {"__init__", "__main__"}
ROWS = [
    VOCABULARY,
    {"video"},
    {"events"},
    {"ops"},
    {"models", "simulation"},
    {"alignment"},
    {"recording"},
    {"inference"},
    {"training"},
    {"api"},
    {"__init__"},
    {"cli"},
    {"__main__"},
]
ROW = {name: number for number, names in enumerate(ROWS) for name in names}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def package(parts):
    return parts[1] if len(parts) > 1 and parts[1] in ROW else "__init__"


@pytest.mark.parametrize("name", sorted(ROW))
def test_a_package_imports_only_from_the_rows_above_it(name):
    files = [*(ROOT / name).rglob("*.py"), *ROOT.glob(f"{name}.py")]
    modules = [module.split(".") for file in files for module in imports(file)]
    used = {package(parts) for parts in modules if parts[0] == "evinterp"} - {name} - VOCABULARY
    assert files and not {other for other in used if ROW[other] >= ROW[name]}
    assert ROW[name] >= ROW["ops"] or "torch" not in {parts[0] for parts in modules}


def test_every_package_has_a_row():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} <= set(ROW)


@pytest.mark.parametrize("name", ["slowmo", "slowmo_frames", "deblur", "deblur_frames", "align", "evaluate", "train"])
def test_unknown_keywords_are_type_errors(name):
    with pytest.raises(TypeError, match="facter"):
        getattr(evinterp, name)("a.mp4", "b.h5", facter=2)


def test_every_public_name_resolves():
    assert all(callable(getattr(evinterp, name)) for name in evinterp.__all__)


def test_every_command_has_a_function_of_its_name():
    assert {command.callback.__name__ for command in app.registered_commands} <= set(evinterp.__all__)
