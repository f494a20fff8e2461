"""Using a page of the built site as a reader does, and noticing what does not fit."""

from __future__ import annotations

from typing import Any

SCREENS = {"laptop": (1280, 720), "phone": (360, 740)}

# An explorer pans its graph and scrolls its lanes on purpose, so only its outline is looked at.
_OVERFLOWING = """root => {
  const found = [];
  const visit = (element) => {
    if (!(element instanceof HTMLElement)) return;
    if (element.checkVisibility({ visibilityProperty: true })) {
      const { left, right } = element.getBoundingClientRect();
      const isClipped = getComputedStyle(element).overflowX !== "visible"
        && element.scrollWidth > element.clientWidth + 1;
      if (isClipped || left < -1 || right > document.documentElement.clientWidth + 1) {
        found.push(`${element.localName}.${element.className}: ${element.innerText.slice(0, 60)}`);
      }
    }
    if (element.matches(".explorer")) return;
    [...element.children, ...(element.shadowRoot?.children ?? [])].forEach(visit);
  };
  visit(root);
  const page = document.documentElement;
  return page.scrollWidth > page.clientWidth ? ["the page scrolls sideways", ...found] : found;
}"""


def overflowing(part: Any) -> list[str]:
    """What is cut off in this part of a page, or reaches past the side of the screen."""
    return part.evaluate(_OVERFLOWING)


def answer_every_prediction(page: Any) -> list[str]:
    """Returns the names of the questions."""
    names = []
    for prediction in page.locator(".graphlab-prediction").all():
        names.append(prediction.get_attribute("data-name"))
        output = prediction.locator(".graphlab-output")
        assert not output.is_visible(), names[-1]
        prediction.locator(".choices button").first.click()
        assert output.is_visible(), names[-1]
        assert prediction.locator(".choices .right").count() == 1, names[-1]
        assert "another outcome" not in prediction.locator(".graphlab-then").inner_text(), names[-1]
    return names


def click_every_variant(toggles: Any) -> dict[str, str]:
    """Predicts each variant of a lesson, and looks at each view. Returns the verdicts shown."""
    verdicts = {}
    outcome = toggles.get_by_role("region", name="Verdict", exact=True)
    for button in toggles.locator("[data-variant]").all():
        name = button.get_attribute("data-variant")
        button.click()
        guess = outcome.get_by_role("button", name="It is correct")
        if guess.count():
            assert outcome.get_attribute("data-verdict") is None, name
            guess.click()
        verdicts[name] = outcome.get_attribute("data-verdict")
        assert toggles.locator(".explorer").is_visible() or verdicts[name] == "skipped", name
        assert not (cut_off := overflowing(toggles)), (name, cut_off)
    runs = next(name for name, verdict in verdicts.items() if verdict not in ("raises", "skipped"))
    toggles.locator(f'[data-variant="{runs}"]').click()
    for view in toggles.get_by_role("group", name="Views").get_by_role("button").all():
        view.click()
        assert not (cut_off := overflowing(toggles)), (view.inner_text(), cut_off)
    return verdicts
