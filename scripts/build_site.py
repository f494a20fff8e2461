"""Run the course and write it as static pages, which need no kernel and no network.

python scripts/build_site.py [--course notebooks] [--out site]
"""

from __future__ import annotations

import argparse
import os
import re
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbconvert import HTMLExporter

from graphlab.errors import GraphlabError
from graphlab.files import write_whole

SCRIPTS = Path(__file__).resolve().parent
INDEX = "README.md"
_LINK_TARGET = re.compile(r"(?<=\]\()[^)#\s]+")


def build_site(course: Path, out: Path) -> None:
    notebooks = sorted(course.glob("*.ipynb"))
    if not notebooks or not (course / INDEX).is_file():
        raise GraphlabError(f"{course} must hold notebooks and a {INDEX} that lists them.")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GraphlabError(f"Cannot make the folder {out}: {error.strerror}.") from None

    names = {INDEX: "index.html"} | {path.name: f"{path.stem}.html" for path in notebooks}
    index = nbformat.v4.new_markdown_cell((course / INDEX).read_text(encoding="utf-8"))
    pages = {INDEX: render(nbformat.v4.new_notebook(cells=[index]), names, [])}
    neighbours = zip([None, *notebooks[:-1]], notebooks, [*notebooks[1:], None], strict=True)
    for before, path, after in neighbours:
        print(f"Running {path.name}", flush=True)
        navigation = [("Contents", names[INDEX])]
        navigation += [("← Previous", names[before.name])] if before else []
        navigation += [("Next →", names[after.name])] if after else []
        pages[path.name] = render(run(path), names, navigation)
    # Only now, so that a notebook that fails leaves an earlier site as it was.
    for source, page in pages.items():
        write_whole(out / names[source], page)
    print(f"Open {out / names[INDEX]}")


def run(path: Path) -> nbformat.NotebookNode:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(
            notebook,
            store_widget_state=False,
            coalesce_streams=True,
            resources={"metadata": {"path": folder}},
        )
        try:
            return client.execute(env=os.environ | {"GRAPHLAB_STATIC": "1"})
        except CellExecutionError as error:
            print(error, file=sys.stderr)
            raise GraphlabError(f"{path.name} raised {error.ename}; no page was written.") from None


def render(
    notebook: nbformat.NotebookNode, names: dict[str, str], navigation: list[tuple[str, str]]
) -> str:
    """One page. `names` maps each source file to its page, so that links can follow."""
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not is_live(output)]
    prose = [cell for cell in notebook.cells if cell.cell_type == "markdown"]
    for cell in prose:
        cell.source = _LINK_TARGET.sub(lambda link: names.get(link[0], link[0]), cell.source)
    if heading := re.search(r"(?m)^# (.+)", "\n".join(cell.source for cell in prose)):
        notebook.metadata.title = heading[1]
    exporter = HTMLExporter(template_file=str(SCRIPTS / "site_page.html.j2"))
    return exporter.from_notebook_node(notebook, {"navigation": navigation})[0]


def is_live(output: nbformat.NotebookNode) -> bool:
    """Whether the output is only for someone who waits for its cell, as a line of progress is."""
    return output.get("metadata", {}).get("graphlab", {}).get("live", False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--course", type=Path, default=SCRIPTS.parent / "notebooks", metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("site"), metavar="DIR")
    options = parser.parse_args()
    try:
        build_site(options.course, options.out)
    except GraphlabError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
