"""How fast and how large the explorer is, in real JupyterLab: python benchmarks/explorer.py"""

import os
import platform
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from browser_support import PATIENCE_MS, Tab, launch_chromium, serve_lab

REPEATS = 5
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


def main() -> None:
    cells = [SETUP]
    for options, body in PROGRAMS.values():
        cells += [CELL.format(options=options, body=body), 'trace.to_html("page.html")']
    with (
        tempfile.TemporaryDirectory() as directory,
        serve_lab(Path(directory)) as lab,
        launch_chromium() as browser,
        Tab(browser, width=1400, height=1100) as tab,
    ):
        page = tab.page
        page.set_default_timeout(PATIENCE_MS)
        lab.write_notebook("benchmark.ipynb", cells)
        lab.open(page, "benchmark.ipynb")

        def run(index: int) -> None:
            page.evaluate(
                "(n) => { jupyterapp.shell.currentWidget.content.activeCellIndex = n }", index
            )
            lab.command(page, "notebook:run-cell")

        run(0)
        print(f"{platform.machine()}, {os.cpu_count()} cores, Chromium {browser.version}\n")
        print("| Trace | On screen, first run | Median of next runs | Page | Slowest step |")
        print("|---|---|---|---|---|")
        for number, name in enumerate(PROGRAMS):
            index = 1 + 2 * number
            first, *later = (
                page.evaluate(RUN_UNTIL_PAINTED, index) - float((lab.root / "ended").read_text())
                for _ in range(1 + REPEATS)
            )
            steps = page.locator(".explorer").last.get_by_role("slider").evaluate(TIME_STEPS)
            run(index + 1)
            size = (lab.root / "page.html").stat().st_size
            print(
                f"| {name} | {first:.2f} s | {statistics.median(later):.2f} s "
                f"| {size / 1000:.0f} kB | {max(steps):.0f} ms |"
            )


if __name__ == "__main__":
    main()
