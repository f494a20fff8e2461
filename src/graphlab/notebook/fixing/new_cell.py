"""A button that puts code into a new cell.

A kernel can ask for a new cell only in its reply to a cell, not to a click. So the page does it,
with the command links of JupyterLab. Any other front end gets the code on the clipboard.
"""

from __future__ import annotations

import anywidget
import traitlets

_SCRIPT = """
// In a notebook that is not trusted, JupyterLab asks the user first, and they may say no.
async function command(parent, name, args, isDone) {
  const link = parent.appendChild(document.createElement("span"));
  link.dataset.commandlinkerCommand = name;
  link.dataset.commandlinkerArgs = JSON.stringify(args);
  link.click();
  for (let tries = 0; tries < 100 && !isDone(); tries++) {
    await new Promise((resolve) => setTimeout(resolve, 30));
    if (document.querySelector(".jp-Dialog")) tries = 0;
  }
  link.remove();
  return isDone();
}

async function insertBelow(el, text) {
  const cell = el.closest(".jp-Cell.jp-mod-active");
  if (!cell) return false;
  const neighbour = cell.nextElementSibling;
  const editor = () => {
    const next = cell.nextElementSibling;
    const isNew = next !== neighbour && next?.matches(".jp-mod-active");
    return isNew ? next.querySelector(".cm-content") : null;
  };
  return (
    (await command(el, "notebook:insert-cell-below", {}, editor)) &&
    command(el, "notebook:replace-selection", { text }, () => editor()?.textContent)
  );
}

function render({ model, el }) {
  const button = el.appendChild(document.createElement("button"));
  const status = el.appendChild(document.createElement("span"));
  button.className = "jupyter-widgets jupyter-button widget-button";
  button.style.width = "auto";
  status.role = "status";
  status.style.marginLeft = "1em";
  const magic = () => `%graphlab fix --apply ${model.get("number")}`;
  const label = () => {
    button.textContent = `Put patch ${model.get("number")} into a new cell`;
    status.textContent = `or run ${magic()}`;
  };
  model.on("change:number", label);
  label();
  button.onclick = async () => {
    if (await insertBelow(el, model.get("code"))) {
      status.textContent = "It is in the cell below, and has not been run.";
      return;
    }
    try {
      await navigator.clipboard.writeText(model.get("code"));
      status.textContent = "Copied. Paste it into a new cell.";
    } catch {
      status.textContent = `That did not work here. Run ${magic()} instead.`;
    }
  };
}
export default { render };
"""


class NewCellButton(anywidget.AnyWidget):
    _esm = _SCRIPT
    code = traitlets.Unicode().tag(sync=True)
    number = traitlets.Unicode().tag(sync=True)  # of the patch
