// Putting code into a new cell. A kernel can ask for one only in its reply to a cell, not to a
// click, so the page does it with the command links of JupyterLab.

/**
 * In a notebook that is not trusted, JupyterLab asks the user first, and they may say no.
 * @param {Element} parent @param {string} name @param {object} args @param {() => unknown} isDone
 */
async function runCommand(parent, name, args, isDone) {
  const link = parent.appendChild(document.createElement("span"));
  link.dataset.commandlinkerCommand = name;
  link.dataset.commandlinkerArgs = JSON.stringify(args);
  link.click();
  for (let tries = 0; tries < 100 && !isDone(); tries++) {
    await new Promise((resolve) => setTimeout(resolve, 30));
    if (document.querySelector(".jp-Dialog")) tries = 0;
  }
  link.remove();
  return Boolean(isDone());
}

/**
 * Returns whether it worked. `element` is in the active cell's output, outside any shadow root.
 * @param {Element} element @param {string} text
 */
export async function insertCellBelow(element, text) {
  const cell = element.closest(".jp-Cell.jp-mod-active");
  if (!cell) return false;
  const neighbour = cell.nextElementSibling;
  const editor = () => {
    const next = cell.nextElementSibling;
    const isNew = next !== neighbour && next?.matches(".jp-mod-active");
    return isNew ? next.querySelector(".cm-content") : null;
  };
  return (
    (await runCommand(element, "notebook:insert-cell-below", {}, editor)) &&
    runCommand(element, "notebook:replace-selection", { text }, () => editor()?.textContent)
  );
}
