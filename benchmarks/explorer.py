"""How fast and how large the explorer is, in real JupyterLab: python benchmarks/explorer.py"""

import argparse
import os
import platform
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from browser_support import PATIENCE_MS, Lab, Tab, launch_chromium, serve_lab  # noqa: E402

RUNS = 6
SETUP = """%load_ext graphlab
import time, torch
from pathlib import Path
from torch import nn
generator = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
critic = nn.Sequential(nn.Linear(2, 5), nn.ReLU(), nn.Linear(5, 1))
opt_critic = torch.optim.Adam(critic.parameters())
model = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 256, batch_first=True), 12)
optimizer = torch.optim.Adam(model.parameters())
weight = torch.ones(4, requires_grad=True)"""
# Each cell notes when the user's own code ended; all that follows is graphlab's time.
CELL = """%%graphlab trace {options}
try:
{body}
finally:
    Path("ended").write_text(str(time.time()))"""
PROGRAMS = {
    "GAN lesson, failing": (
        "--expect modified-in-place",
        """\
    score = critic(generator(torch.randn(16, 4)))
    loss_critic = score.mean() - critic(torch.randn(16, 2)).mean()
    loss_critic.backward(retain_graph=True)
    opt_critic.step()
    (-score.mean()).backward()""",
    ),
    "12-layer Transformer": (
        "",
        """\
    loss = model(torch.randn(8, 64, 128)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()""",
    ),
    "20,000 nodes, unrolled": (
        "",
        """\
    state = torch.ones(4)
    for _ in range(10_000):
        state = state * weight
        state = state.tanh()
    state.sum().backward()""",
    ),
}
# Runs a cell. Gives the clock's time once a new explorer has been painted.
RUN_UNTIL_PAINTED = """async (index) => {
  const notebook = jupyterapp.shell.currentWidget.content;
  const explorer = () => notebook.widgets[index].node.querySelector(".graphlab-explorer");
  const frame = () => new Promise(requestAnimationFrame);
  const old = explorer();
  notebook.activeCellIndex = index;
  const running = jupyterapp.commands.execute("notebook:run-cell");
  while (!explorer() || explorer() === old) await frame();
  explorer().scrollIntoView();
  await frame();
  await frame();
  const painted = Date.now() / 1000;
  await running;
  return painted;
}"""
# Milliseconds of script, style and layout for each move of the slider, forwards and then back.
TIME_STEPS = """async (slider) => {
  const forwards = [...Array(+slider.max + 1).keys()];
  const times = [];
  for (const step of [...forwards, ...forwards.toReversed()]) {
    await new Promise(requestAnimationFrame);
    const started = performance.now();
    slider.value = step;
    slider.dispatchEvent(new Event("input"));
    slider.getBoundingClientRect();
    times.push(performance.now() - started);
  }
  return times;
}"""


class Notebook:
    """The programs in a tab and a kernel of their own, with graphlab taken from `source`."""

    def __init__(self, lab: Lab, tab: Tab, name: str, source: Path, options: str = "") -> None:
        self.lab, self.page = lab, tab.page
        cells = [f"import sys; sys.path.insert(0, {str(source)!r})\n{SETUP}"]
        for own, body in PROGRAMS.values():
            cell = CELL.format(options=f"{options} {own}", body=body)
            cells += [cell, 'trace.to_html("page.html")']
        self.page.set_default_timeout(PATIENCE_MS)
        lab.write_notebook(name, cells)
        lab.open(self.page, name)
        self._run(0)

    def seconds_to_draw(self, program: int) -> float:
        self.page.bring_to_front()
        painted = self.page.evaluate(RUN_UNTIL_PAINTED, 1 + 2 * program)
        return painted - float((self.lab.root / "ended").read_text())

    def slowest_step(self) -> float:
        self.page.bring_to_front()
        return max(self.page.locator(".explorer").last.get_by_role("slider").evaluate(TIME_STEPS))

    def page_bytes(self, program: int) -> int:
        self._run(2 + 2 * program)
        return (self.lab.root / "page.html").stat().st_size

    def _run(self, index: int) -> None:
        self.page.evaluate(
            "(n) => { jupyterapp.shell.currentWidget.content.activeCellIndex = n }", index
        )
        self.lab.command(self.page, "notebook:run-cell")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, metavar="SRC", help="another checkout's src folder")
    against = parser.parse_args().against
    variants = {"values off": (ROOT / "src", ""), "values on": (ROOT / "src", "--values")}
    if against:
        variants["the other checkout"] = (against.resolve(), "")
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        lab = stack.enter_context(serve_lab(Path(directory)))
        browser = stack.enter_context(launch_chromium())
        notebooks = [
            Notebook(lab, stack.enter_context(Tab(browser, 1400, 1100)), f"{n}.ipynb", *variant)
            for n, variant in enumerate(variants.values())
        ]
        print(f"{platform.machine()}, {os.cpu_count()} cores, Chromium {browser.version}\n")
        print("| Trace | On screen, first run | Median of next runs | Page | Slowest step |")
        print("|---|---|---|---|---|")
        for program, name in enumerate(PROGRAMS):
            # The notebooks take turns, so that a busy moment slows all of them alike.
            turns = [[each.seconds_to_draw(program) for each in notebooks] for _ in range(RUNS)]
            for variant, notebook, first, *later in zip(variants, notebooks, *turns, strict=True):
                step, size = notebook.slowest_step(), notebook.page_bytes(program)
                print(
                    f"| {name}, {variant} | {first:.2f} s | {statistics.median(later):.2f} s "
                    f"| {size / 1000:.0f} kB | {step:.0f} ms |"
                )


if __name__ == "__main__":
    main()
