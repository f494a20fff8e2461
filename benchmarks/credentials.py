"""How many made-up keys the masking misses, and how many lines of public code it changes."""

import sys
import time
from importlib.util import find_spec
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from made_up_keys import NAMED, SHAPES, UNNAMED, made_up, shows

from graphlab.trace.credentials import masked

PACKAGES = ("torch", "transformers", "lightning", "accelerate", "torchmetrics", "huggingface_hub")


def main():
    for title, templates in ("with a name", NAMED), ("with no name", UNNAMED):
        keys = [(shape, made_up(shape, seed)) for shape in SHAPES for seed in range(200)]
        missed = [
            shape
            for shape, key in keys
            for template in templates
            if shows(key, masked(template.format(key)))
        ]
        by_shape = {shape: missed.count(shape) for shape in missed}
        print(f"Keys {title}: {len(missed)} of {len(keys) * len(templates)} missed, {by_shape}")
    for package in sys.argv[1:] or PACKAGES:
        folder = Path(find_spec(package).origin).parent
        texts = [path.read_text("utf-8", "replace") for path in folder.rglob("*.py")]
        started = time.process_time()
        safe = "".join(map(masked, texts)).split("\n")
        pace = 1e6 * (time.process_time() - started) / len(safe)
        changed = sum(a != b for a, b in zip("".join(texts).split("\n"), safe, strict=True))
        print(f"{package}: {changed} of {len(safe)} lines changed, {pace:.0f} ms for 1,000 lines")


if __name__ == "__main__":
    main()
