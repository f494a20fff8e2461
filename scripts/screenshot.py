"""Regenerates a picture of the manual from real JupyterLab: python scripts/screenshot.py"""

import argparse
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from browser_support import PATIENCE_MS, Tab, launch_chromium, serve_lab  # noqa: E402

SETUP = """%load_ext graphlab
import torch
from torch import nn

torch.manual_seed(0)
generator = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
critic = nn.Sequential(nn.Linear(2, 5), nn.ReLU(), nn.Linear(5, 1))
opt_gen = torch.optim.Adam(generator.parameters())
opt_critic = torch.optim.Adam(critic.parameters())
real, noise = torch.randn(16, 2), torch.randn(16, 4)"""
STEP = """%%graphlab --values --expect modified-in-place
fake = generator(noise)
real_score = critic(real).mean()
fake_score = critic(fake).mean()

# Train the critic.
loss_critic = fake_score - real_score
opt_critic.zero_grad()
loss_critic.backward(retain_graph=True)
opt_critic.step()

# Train the generator.
loss_gen = -fake_score
opt_gen.zero_grad()
loss_gen.backward()
opt_gen.step()"""
DYING = """%%graphlab
model = nn.Sequential(
    nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 2)
)
opt = torch.optim.Adam(model.parameters())
for step in range(300):
    if step == 20:
        opt.param_groups[0]["lr"] = 1.0
    loss = (model(noise) - real).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()"""
# Each picture's cell, and what shows that it has been drawn.
PICTURES = {"explorer": (STEP, ".mark-needed"), "vitals": (DYING, ".bars.flat")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", choices=PICTURES, default="explorer")
    parser.add_argument("--output", type=Path)
    parser.add_argument("--theme", choices=("light", "dark"), default="light")
    options = parser.parse_args()
    output = options.output or ROOT / f"docs/images/{options.picture}.png"
    cell, drawn = PICTURES[options.picture]
    with (
        tempfile.TemporaryDirectory() as directory,
        serve_lab(Path(directory)) as lab,
        launch_chromium() as browser,
        Tab(browser, width=1500, height=1300, device_scale_factor=1.5) as tab,
    ):
        lab.write_notebook("gan.ipynb", [SETUP, cell])
        lab.open(tab.page, "gan.ipynb")
        if options.theme == "dark":
            lab.set_theme(tab.page, "dark")
        lab.run_all(tab.page)
        picture = tab.page.locator(f".{options.picture}")
        picture.locator(drawn).wait_for(timeout=PATIENCE_MS)
        picture.screenshot(path=output)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
