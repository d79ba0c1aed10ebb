import doctest
import re

import numpy as np
import pytest
from snippets import PAGES, ROOT, snippets

import tecgen as tg

SNIPPETS = [pytest.param(code, id=page.name) for page in PAGES for code in snippets(page)]


@pytest.mark.parametrize("code", SNIPPETS)
def test_the_assertions_in_a_snippet_hold(code, tmp_path, monkeypatch):
    assert "assert " in code
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "snippet.py").write_text(code)
    exec(compile(code, path, "exec"), {"__name__": "__main__"})


def test_every_public_name_has_an_example():
    assert [name for name in tg.__all__ if f"tg.{name}" not in getattr(tg, name).__doc__] == []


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
