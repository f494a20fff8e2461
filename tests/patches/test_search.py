"""Every patch that is offered must train as a mend that was written by hand does."""

import runpy

import pytest
import torch
from patch_support import samples

from graphlab.patches.files import Files
from graphlab.patches.search import find_patches
from graphlab.programs import Script

FILES = ("in_place", "second_backward", "refused")


def leaves_in(value, seen):
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, torch.Tensor):
        if value.requires_grad and value.is_leaf:
            yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves_in(item, seen)
    elif isinstance(value, torch.nn.Module) or type(value).__module__ == "sample":
        yield from leaves_in(vars(value), seen)


def result_of(source, folder):
    """The weights that plain torch leaves; or their gradients, if nothing updates them."""
    path = folder / "plain.py"
    path.write_text(source, encoding="utf-8")
    variables = runpy.run_path(str(path), run_name="sample")
    del variables["__builtins__"]
    leaves = [leaf for leaf in leaves_in(variables, set()) if leaf is not variables.get("rows")]
    updates = ".step(" in source or ".grad" in source
    values = [leaf.detach() if updates else leaf.grad for leaf in leaves]
    assert values and not any(each is None for each in values)
    return torch.cat([each.flatten() for each in values]).sort().values


def are_alike(first, second):
    return first.shape == second.shape and torch.allclose(first, second, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    "sample",
    [
        pytest.param(sample, id=sample.name, marks=() if sample.is_key else pytest.mark.sweep)
        for file in FILES
        for sample in samples(file)
    ],
)
def test_every_meaning_is_found_and_no_patch_has_another(sample, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(sample.broken, encoding="utf-8")
    outcome = find_patches(Script(script), Files().read)
    assert outcome.fault is not None, outcome.run.error
    meanings = [result_of(mend, tmp_path) for mend in sample.mends]
    found = set()
    for patch in outcome.patches:
        result = result_of(patch.sources[str(script)], tmp_path)
        matches = {index for index, meaning in enumerate(meanings) if are_alike(result, meaning)}
        assert len(matches) == 1, patch.unified()
        found |= matches
    assert found == set(range(len(meanings))), outcome.rejected
    assert script.read_text("utf-8") == sample.broken
