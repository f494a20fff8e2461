"""The panel of `%graphlab fix` in real JupyterLab."""

import json

import pytest
from browser_support import PATIENCE_MS, Tab, chromium, lab  # noqa: F401

pytestmark = pytest.mark.browser

SETUP = """%load_ext graphlab
import torch
from torch import nn
actor, critic = nn.Linear(3, 2), nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
opt_a, opt_c = torch.optim.Adam(actor.parameters()), torch.optim.Adam(critic.parameters())"""
FAILING = """for step in range(3):
    actions = actor(torch.randn(8, 3))
    loss_c = critic(actions.detach()).square().mean()
    loss_a = -critic(actions).mean()  # <b>costs</b> $1 or $2
    opt_c.zero_grad()
    loss_c.backward()
    opt_c.step()
    opt_a.zero_grad()
    loss_a.backward()
    opt_a.step()
print("trained for", step + 1, "steps")"""


def test_a_patch_is_put_into_a_new_cell_and_the_saved_patches_still_toggle(chromium, lab):  # noqa: F811
    lab.write_notebook("fix.ipynb", [SETUP, FAILING, "%graphlab fix", "last = 1"])
    with Tab(chromium, height=1800) as tab:
        page = tab.page
        page.set_default_timeout(PATIENCE_MS)
        lab.open(page, "fix.ipynb")
        for _ in range(3):
            lab.command(page, "notebook:run-cell-and-select-next")
        assert "actor: same gradient" in page.locator("[data-verdict=same]").inner_text()
        assert "<b>costs</b> $1 or $2" in page.locator(".graphlab-diff").inner_text()

        page.get_by_role("button", name="alternating").click()
        assert "the same losses" in page.locator("[data-verdict=changed]").inner_text()
        page.get_by_label("Beside it").select_option(label="As written")
        assert "modified-in-place" in page.locator("[data-verdict=fault]").inner_text()
        page.locator(".graphlab-fixes").get_by_role("slider", name="Step").nth(1).wait_for()

        page.get_by_role("button", name="Put patch 2 into a new cell").dblclick(delay=50)
        done = page.get_by_text("It is in the cell below")
        for command in "insert-cell-below", "replace-selection":  # The notebook is not trusted.
            allow = page.locator(".jp-Dialog", has_text=command).get_by_text("Run Once", exact=True)
            allow.or_(done).wait_for()
            if allow.is_visible():  # Older releases of JupyterLab do not ask.
                allow.click()
        done.wait_for()
        lab.command(page, "notebook:run-cell")
        page.get_by_text("trained for 3 steps").wait_for()
        lab.command(page, "notebook:run-all-below")  # JupyterLab trusts what has run here.
        lab.command(page, "docmanager:save")
        assert tab.errors == []

    lab.stop_kernels()
    with Tab(chromium, height=1800) as tab:  # the next day
        page = tab.page
        page.set_default_timeout(PATIENCE_MS)
        lab.open(page, "fix.ipynb")
        page.get_by_role("button", name="alternating").click()
        assert "the same losses" in page.locator("[data-verdict=changed]").inner_text()
        page.locator(".graphlab-fixes").get_by_role("slider", name="Step").wait_for()

    cells = json.loads((lab.root / "fix.ipynb").read_text())["cells"]
    _, _, magic, patched, last = ("".join(cell["source"]) for cell in cells)
    assert (magic, last) == ("%graphlab fix", "last = 1")
    assert patched.index("opt_c.step()") < patched.rindex("critic(actions)")
    assert "widget-view" not in json.dumps(cells)
