"""Sphinx's settings. The source folder is the repository, so links work the same on a git host."""

import re
import shutil
from pathlib import Path

from docutils import nodes

from tecgen.version import VERSION

project, release, html_title = "tecgen", VERSION, "tecgen"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 3
autodoc_typehints = "none"
html_theme = "furo"
html_show_copyright = html_copy_source = False
html_static_path, html_css_files = ["site.css"], ["site.css"]


def add_contents(app, name, source):
    """The sidebar lists the pages of the README's table. A page that it leaves out is an error."""
    if name == root_doc:
        pages = re.findall(
            r"(?m)^\| \[(.+?)\]\((\S+)\.md\)", source[0].partition("## Documentation")[2]
        )
        entries = "".join(f"{title} <{page}>\n" for title, page in pages)
        source[0] += f"\n```{{toctree}}\n:hidden:\n\n{entries}```\n"


def name_folders(app, tree):
    """The site has no page for a folder of the repository, so a link to one becomes its name."""
    here = Path(app.env.doc2path(app.env.docname)).parent
    for link in [*tree.findall(lambda node: node.tagname == "pending_xref")]:
        if link["reftype"] == "myst" and (here / link["reftarget"]).is_dir():
            link.replace_self(nodes.inline("", "", *link.children))


def add_index(app, error):
    if error is None:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", add_contents)
    app.connect("doctree-read", name_folders)
    app.connect("build-finished", add_index)
