"""Writing values for people: with four digits, or as many more as it takes to show a change."""

from __future__ import annotations

from graphlab.trace.values import Values

_DIGITS = (4, 6, 9, 17)
_NUMBERS_IN_A_SENTENCE = 6


def numbers_text(values: Values, other: Values | None = None) -> list[str]:
    """`other` is what the reader will compare these with."""
    others = other.numbers if other and other.shape == values.shape else values.numbers
    return _rounded(values.numbers, others or values.numbers)


def summary_text(values: Values, other: Values | None = None) -> list[str]:
    """A large tensor's range, norm and count of NaNs, a phrase each."""
    phrases = []
    if figures := _figures(values):
        low, high, norm = _rounded(figures, (other and _figures(other)) or figures)
        phrases = [f"{low} to {high}", f"norm {norm}"]
    elif not (values.nans or values.infinities):
        return ["empty" if 0 in values.shape else "could not be read"]
    phrases.append(f"{values.nans:,} NaN")
    return phrases + [f"{values.infinities:,} infinite"] * bool(values.infinities)


def change_text(before: Values, after: Values) -> str | None:
    """A sentence on an overwrite."""
    if before == after:
        return None
    if not (before.numbers and after.numbers and before.shape == after.shape):
        was, now = (_described(*pair) for pair in ((before, after), (after, before)))
        return f"Its values went from ({was}) to ({now})."
    old, new = numbers_text(before, after), numbers_text(after, before)
    if len(old) <= _NUMBERS_IN_A_SENTENCE:
        return f"Its values went from [{', '.join(old)}] to [{', '.join(new)}]."
    changed = [pair for pair in zip(old, new, strict=True) if pair[0] != pair[1]]
    first, second = changed[0]
    return f"{len(changed)} of its {len(old)} values changed, the first from {first} to {second}."


def _described(values: Values, other: Values) -> str:
    return ", ".join(numbers_text(values, other) or summary_text(values, other))


def _figures(values: Values) -> tuple[str, ...]:
    return tuple(filter(None, (values.low, values.high, values.norm)))


def _rounded(numbers: tuple[str, ...], others: tuple[str, ...]) -> list[str]:
    return [_apart(number, other) for number, other in zip(numbers, others, strict=False)]


def _apart(number: str, other: str) -> str:
    if not {".", "e"} & set(number) or number in ("True", "False") or "j" in number:
        return number  # whole, not finite, or not real
    for digits in _DIGITS:
        text = _to_digits(number, digits)
        if number == other or not other[-1].isdigit() or text != _to_digits(other, digits):
            break
    return text


def _to_digits(number: str, digits: int) -> str:
    """12345.6 is 12346, which is easier to read than 1.235e+04."""
    value = float(number)
    whole = len(f"{abs(value):.0f}")
    return f"{value:.{max(digits, whole) if whole <= 6 else digits}g}"
