"""A lesson's toggles as HTML that needs no kernel and no network."""

from __future__ import annotations

from html import escape

from graphlab.view.bundle import STYLES, joined_script
from graphlab.view.payload import FileEntry, LessonPage, VariantEntry
from graphlab.view.scene import scene_json

_NO_SCRIPTS = "This page runs no scripts, so the toggles are a list. Run this cell to get buttons."


def toggles_html(page: LessonPage) -> str:
    """The script is not a module, which would run late and let the list flash at each update."""
    name = f"graphlab-{page['id']}"
    script = joined_script("toggles.js", (*STYLES, "toggles.css"))
    listed = "".join(map(_listed, page["variants"]))
    return (
        f'<div class="{name} tex2jax_ignore mathjax_ignore"><p>{_NO_SCRIPTS}</p>{listed}</div>\n'
        f'<script>(() => {{\n"use strict";\n{script}\n'
        f'for (const element of document.querySelectorAll(".{name}")) {{\n'
        f'  if (element.querySelector(".graphlab-toggles")) continue;\n'
        f"  mountToggles(element, {scene_json(page)});\n"
        f"}}\n}})();</script>"
    )


def _listed(variant: VariantEntry) -> str:
    """The verdict is folded inside the code, so that a reader can still predict it."""
    if result := variant["result"]:
        texts = (f"{result['headline']}: {result['summary']}", variant["note"], *result["remarks"])
    else:
        texts = (variant["absent"], variant["note"])
    verdict = "".join(f"<p>{escape(text)}</p>" for text in texts if text)
    code = f"<pre>{escape(_diff(variant['code']))}</pre>" if variant["code"] else ""
    return (
        f"<details><summary>{escape(variant['title'])}</summary><blockquote>{code}"
        f"<details><summary>The verdict</summary>{verdict}</details></blockquote></details>"
    )


def _diff(code: FileEntry) -> str:
    rows = []
    for number in range(1, len(code["lines"]) + 2):
        rows += [f"    - {text}" for text in code["removed"].get(str(number), ())]
        if (text := code["lines"].get(str(number))) is not None:
            rows.append(f"{number:3} {'+' if number in code['added'] else ' '} {text}")
    return "\n".join(rows)
