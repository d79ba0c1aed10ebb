import re
from pathlib import Path

import pytest

import tecgen as tg

ROOT = Path(__file__).parents[1]
SNIPPETS = [
    pytest.param(code, id=page.name)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for code in re.findall(r"(?s)```python\n(.*?)```", page.read_text())
]


@pytest.mark.parametrize("code", SNIPPETS)
def test_the_assertions_in_a_snippet_hold(code, tmp_path):
    assert "assert " in code
    (path := tmp_path / "snippet.py").write_text(code)
    exec(compile(code, path, "exec"), {"__name__": "__main__"})


def test_every_public_name_is_documented():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in tg.__all__ if not re.search(rf"`(tg\.)?{name}\b", page)] == []
