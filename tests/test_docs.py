import doctest
import re

import numpy as np
import pytest
from snippets import PAGES, ROOT, snippets

import tecgen as tg
from tecgen.frontend.calls.function import trace_specs
from tecgen.ir import printer
from tecgen.transforms import lowering

SNIPPETS = [pytest.param(code, id=page.name) for page in PAGES for code in snippets(page)]


@pytest.mark.parametrize("code", SNIPPETS)
def test_the_assertions_in_a_snippet_hold(code, tmp_path, monkeypatch):
    assert "assert " in code
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "snippet.py").write_text(code)
    exec(compile(code, path, "exec"), {"__name__": "__main__"})


def test_every_public_name_has_an_example():
    assert [name for name in tg.__all__ if f"tg.{name}" not in getattr(tg, name).__doc__] == []


@pytest.mark.sampled(8)
@pytest.mark.parametrize("name", tg.__all__)
def test_the_example_in_a_docstring_prints_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {"np": np, "tg": tg}
    example = doctest.DocTestParser().get_doctest(getattr(tg, name).__doc__, scope, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_every_public_name_is_documented():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in tg.__all__ if not re.search(rf"`(tg\.)?{name}\b", page)] == []


def test_the_architecture_page_shows_the_real_ir():
    def shrink(x):
        while x > 1:
            x = np.sqrt(x) / 2
        return x

    one, many = tg.Spec((), "float64"), tg.Spec(("n",), "float64")
    mapped = tg.lower(tg.vmap(shrink), many, target="cpu:x86-64-v3")
    traced = trace_specs(tg.vmap(shrink), [many]).checked
    real = [
        tg.lower(shrink, one).expression,
        mapped.expression,
        tg.lower(tg.grad(lambda x: np.sqrt(x) / 2), one).expression,
        printer.show(lowering.lower(traced)),
        mapped.schedule,
        mapped.schedule,
    ]
    shown = re.findall(r"(?s)```text\n(.*?)```", (ROOT / "docs" / "architecture.md").read_text())
    for block, text in zip(shown[1:-1], real, strict=True):
        block, text = (" ".join(re.sub(r"v_\d+", "v", x).split()) for x in (block, text))
        assert block in text
