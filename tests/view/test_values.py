"""Values in the offline page, driven in Chromium."""

import pytest
from view.handmade import gan
from view.pages import card, record

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.browser

PROGRAM = """
weight = torch.tensor([0.5, 0.3], requires_grad=True)
weight.grad = torch.ones(2)
hidden = weight ** 2
loss = (hidden * torch.full((50, 2), 2.0)).sum()
weight.{}.mul_(100)
loss.backward()
"""


@pytest.mark.parametrize(("alias", "verb"), [("data", "read"), ("detach()", "found")])
def test_an_overwrite_shows_its_values_side_by_side(visit, tmp_path, alias, verb):
    page = visit(record(tmp_path, PROGRAM.format(alias), values=True))
    figures = page.locator(".comparison figure")
    expect(figures).to_have_text(
        [
            "weight as saved, train.py:6[0.5, 0.3]",
            "as overwritten, train.py:8[50, 30]",
            f"as backward {verb} it, train.py:9[50, 30]",
        ]
    )
    assert len({figure.bounding_box()["y"] for figure in figures.all()}) == 1
    expect(card(page, "PowBackward0 hidden")).to_contain_text("[0.5, 0.3] → [50, 30]")
    page.locator(".jump[data-role=saved]").click()
    expect(card(page, "PowBackward0 hidden")).not_to_contain_text("50")


def test_the_backward_steps_node_by_node_to_the_grad(visit, tmp_path):
    page = visit(record(tmp_path, PROGRAM.format("data"), values=True))
    turn, figures = page.locator(".turn"), page.locator(".walk figure code")
    page.get_by_role("button", name="First step").click()
    page.get_by_role("button", name="Next node").click()
    expect(turn).to_have_text("1 of 4: SumBackward0 of loss")
    expect(figures).to_have_text(["1", "shape [50, 2] 1 to 1 norm 10 0 NaN"])
    expect(page.locator(".cell.ran")).to_have_count(1)
    page.keyboard.press(".")
    expect(page.locator(".flowing")).to_have_text("[100, 100]")
    page.keyboard.press(".")
    expect(page.locator(".cell.front")).to_contain_text("PowBackward0")
    expect(page.locator(".row.shown")).to_contain_text("weight ** 2")
    expect(figures).to_have_text(["[100, 100]", "[50, 30]", "[10000, 6000]"])
    page.keyboard.press(".")
    expect(page.locator(".walk figcaption")).to_have_text([".grad before", ".grad after"])
    expect(figures).to_have_text(["[1, 1]", "[10001, 6001]"])
    page.keyboard.press(",")
    expect(turn).to_contain_text("3 of 4")
    card(page, "weight").click()
    expect(page.locator(".details")).to_contain_text("6001")


def test_a_walk_ends_at_the_node_that_raised(visit, tmp_path):
    page = visit(record(tmp_path, PROGRAM.format("detach()"), values=True))
    page.get_by_role("button", name="Previous node").click()
    expect(page.locator(".turn")).to_have_text("3 of 3: PowBackward0 of hidden, which raised")
    expect(page.locator(".walk")).not_to_contain_text("sent")


def test_without_values_there_is_no_trace_of_them(visit):
    page = visit(gan())
    expect(page.locator(".cell.fault")).to_be_visible()
    expect(page.locator(".walk, figure")).to_have_count(0)


def test_an_infinity_is_marked_and_is_not_lost_in_a_shortened_list(visit, tmp_path):
    program = (
        "w = torch.tensor([1.0, 1, 1, 1, 0, 1], requires_grad=True)\nw.sqrt().sum().backward()"
    )
    page = visit(record(tmp_path, program, values=True))
    page.get_by_role("button", name="Next node").click()
    expect(page.locator("mark.not-finite")).to_have_count(0)
    page.get_by_role("button", name="Next node").click()
    expect(page.locator("mark.not-finite")).to_have_text(["inf"])
    expect(page.locator(".flowing")).to_have_text("[0.5, … with inf]")
