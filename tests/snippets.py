"""The Python in the manual. As a script, it writes it and the docstrings' examples out."""

import doctest
import re
import shutil
import sys
from pathlib import Path

import tecgen as tg

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def snippets(page):
    """The tutorial's blocks make one program, and any other block stands by itself."""
    blocks = re.findall(r"(?s)```python\n(.*?)```", page.read_text())
    return ["\n\n".join(blocks)] if page.stem == "tutorial" else blocks


if __name__ == "__main__":
    shutil.rmtree(folder := Path(sys.argv[1]), ignore_errors=True)
    folder.mkdir(parents=True)
    for page in PAGES:
        for number, code in enumerate(snippets(page)):
            (folder / f"page_{page.stem.replace('-', '_')}_{number}.py").write_text(code)
    for name in tg.__all__:
        examples = doctest.DocTestParser().get_examples(getattr(tg, name).__doc__)
        code = "import numpy as np, tecgen as tg\n" + "".join(x.source for x in examples)
        (folder / f"docstring_{name}.py").write_text(code)
