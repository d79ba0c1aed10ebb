"""The rules of docs/architecture.md that the import linter cannot see."""

import ast
import dataclasses
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support import needs, python

import tecgen as tg
from tecgen.errors import DefinitionError
from tecgen.ir import functions as fn
from tecgen.ir.graph import PRIMITIVES
from tecgen.ir.scalar import FUNCTIONS

SOURCES = {path: ast.parse(path.read_text()) for path in Path(tg.__file__).parent.rglob("*.py")}


def test_each_class_and_type_alias_has_a_name_of_its_own():
    def type_name(node):
        if isinstance(node, ast.ClassDef):
            return node.name
        (target, *_) = getattr(node, "targets", [getattr(node, "target", None)])
        name = getattr(target, "id", "")
        return name if name[:1].isupper() and not name.isupper() else None

    names = Counter(type_name(node) for tree in SOURCES.values() for node in tree.body)
    assert [name for name, count in names.items() if name and count > 1] == []


def test_nothing_below_the_ops_names_a_primitive():
    lower = ("runtime", "ir", "transforms", "codegen", "schedules", "compiler", "frontend")
    texts = {
        node.value
        for path, tree in SOURCES.items()
        if path.relative_to(Path(tg.__file__).parent).parts[0] in lower
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant)
    }
    # An update is part of the IR, as the gather is.
    assert texts & PRIMITIVES.keys() == {"update_at"}


@needs("cc")
def test_work_on_the_cpu_loads_no_cuda_module(tmp_path):
    script = f"""
        a = np.ones((2, 3, 3)) + np.eye(3)
        tg.grad(lambda x: tg.pinv(x).sum())(a), tg.svd(np.eye(70)), tg.lower(tg.det, a).source
        tg.export({str(tmp_path / "m")!r}, {{"f": (tg.det, [a])}})
        tg.load({str(tmp_path / "m")!r}).f(a)
        print([name for name in sys.modules if name.startswith("tecgen") and "cuda" in name])
    """
    assert python(script, TECGEN_CACHE_DIR=tmp_path / "cache") == "[]"


@pytest.mark.parametrize(
    ("part", "named"),
    [
        ("dtypes", "dtypes"),
        ("reference", "reference"),
        ("vector", "vector or real form"),
        ("complex", "complex form"),
        ("pullback", "pullback"),
    ],
)
def test_a_scalar_function_without_a_part_is_an_error_that_names_it(part, named):
    with pytest.raises(DefinitionError, match=f"the scalar function new has no {named}$"):
        dataclasses.replace(fn.EXP, name="new", **{part: "" if part == "dtypes" else None})
    assert "new" not in FUNCTIONS


@pytest.mark.parametrize(
    "part", ["forms", "reference", "in_lanes", "lanes_up_to", "lapack", "gpu", "pullback"]
)
def test_a_primitive_without_a_part_is_an_error_that_names_it(part):
    with pytest.raises(DefinitionError, match=f"the primitive new has no {part}$"):
        dataclasses.replace(PRIMITIVES["qr"], name="new", **{part: None})


@pytest.mark.parametrize("row", [fn.EXP, PRIMITIVES["qr"]], ids=["function", "primitive"])
def test_a_name_that_tuning_logs_hold_cannot_be_taken_twice(row):
    with pytest.raises(DefinitionError, match="there is already"):
        dataclasses.replace(row)


@pytest.mark.parametrize("driver", [None, "gels"])
@pytest.mark.parametrize(("rcond", "rank"), [(2.0**-10, 1), (2.0**-10 * (1 - 1e-12), 2)])
def test_every_route_has_the_same_rank_rule(solve_by, driver, rcond, rank):
    """The second cutoff is the first in float32."""
    a = np.float32([[1, 0], [0, 2.0**-10], [0, 0]])
    found = solve_by(tg.lstsq, a, a, rcond=rcond, driver=driver).rank
    expected = PRIMITIVES["lstsq"].reference(
        a, a, np.float64(rcond), by_column=bool(driver), values=False
    )[2]
    assert found == expected == (2 if driver else rank)
