"""The toggles in real JupyterLab."""

import json

import pytest
from browser_support import PATIENCE_MS, Tab, chromium, lab  # noqa: F401

pytestmark = pytest.mark.browser


def test_flipping_a_toggle_changes_the_verdict(chromium, lab):  # noqa: F811
    lab.write_notebook("toggles.ipynb", ["%load_ext graphlab", "%graphlab lesson molgan"])
    with Tab(chromium, height=1600) as tab:
        page = tab.page
        page.set_default_timeout(PATIENCE_MS)
        lab.open(page, "toggles.ipynb")
        lab.run_all(page)
        assert "inplace operation" in page.locator("[data-verdict=raises]").inner_text()

        page.get_by_role("button", name="The accepted fix").click()
        assert "points the wrong way" in page.locator("[data-verdict=wrong-gradient]").inner_text()
        assert page.locator("[data-verdict]").count() == 1

        page.get_by_label("Beside it").select_option(label="Aim each backward with inputs=")
        page.locator("[data-verdict=correct]").wait_for()
        page.get_by_role("slider", name="Step").nth(1).wait_for()

        page.get_by_role("button", name="Train", exact=True).click()
        curves = page.get_by_role("img", name="Learning curves").get_attribute("alt")
        assert "both steps: reward 0," in curves and "inputs=: reward 1," in curves

        lab.command(page, "docmanager:save")
        assert tab.errors == []

    # A viewer with no kernel falls back on the HTML that was saved beside the widget.
    (output,) = json.loads((lab.root / "toggles.ipynb").read_text())["cells"][1]["outputs"]
    table = "".join(output["data"]["text/html"])
    assert "detach_without_zeroing" in table and "error in generator 20" in table
