"""What a trial, which starts with nothing compiled or cached, cannot show of a patch."""

import os

import pytest
from patch_support import samples
from programs import python

import graphlab
from graphlab.patches.edits import patches_for
from graphlab.patches.files import Files
from graphlab.patches.search import find_patches
from graphlab.patches.source import Unfit
from graphlab.programs import Script

DONATION_OFF = "Switch donation off before anything is compiled"
TWO_GRADIENTS = """
    net = nn.Sequential(nn.Linear(3, 3), nn.GELU())
    model, x = torch.compile(net{backend}), torch.randn(4, 3)
    model(x).sum().backward()
    {late}
    def gradients(loss):
        return [torch.autograd.grad(loss, net[0].weight, retain_graph=True)[0] for _ in range(2)]
    pairs = zip(gradients(model(x).sum()), gradients(net(x).sum()))
    print(all(torch.allclose(got, right, atol=1e-5) for got, right in pairs))
"""


@pytest.mark.sweep
@pytest.mark.inductor
@pytest.mark.parametrize("late", ["", "torch._functorch.config.donated_buffer = False"])
def test_donation_stays_off_over_the_cache_that_the_broken_run_left(write_program, tmp_path, late):
    script = write_program(TWO_GRADIENTS.format(backend="", late=late))
    env = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    broken = python(script, env=env)
    assert broken.stdout == "False\n" if late else "non-empty donated" in broken.stderr

    (patch,) = find_patches(Script(script), Files().read).patches
    assert (patch.title, patch.diff.verdict) == (DONATION_OFF, "same")
    patched = patch.sources[str(script)]
    assert patched.count("donated_buffer") == 1
    script.write_text(patched.replace('"no-donation"', '""'))
    assert python(script, env=env).stdout == "False\n", "the cache no longer needs the tag"
    script.write_text(patched)
    assert python(script, env=env).stdout == "True\n"


def patched(run, program, title, in_kernel=False):
    """The texts that a remedy makes of a broken program, without any trial."""
    with graphlab.clean_slate():
        outcome = run(program)
    (remedy,) = (each for each in outcome.trace.findings[0].remedies if each.title == title)
    return [way.texts[str(outcome.path)] for way in patches_for(remedy, Files().read, in_kernel)]


@pytest.mark.parametrize("in_kernel", [False, True])
def test_only_a_kernel_is_told_to_forget_what_it_has_compiled(run, in_kernel):
    program = TWO_GRADIENTS.format(backend=', backend="aot_eager"', late="")
    text = patched(run, program, DONATION_OFF, in_kernel)[0]
    assert ("torch.compiler.reset()" in text) == in_kernel


def test_donation_is_left_on_where_the_program_would_replace_the_tag(run):
    late = """exec("torch.compiler.config.cache_key_tag = 'mine'")  # as another file would"""
    program = TWO_GRADIENTS.format(backend=', backend="aot_eager"', late=late)
    with pytest.raises(Unfit, match="own cache_key_tag"):
        patched(run, program, DONATION_OFF)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "sample",
    [each for each in samples("compiled") if "Keep the last layer" in each.text],
    ids=lambda each: each.name,
)
def test_all_but_the_last_layer_is_still_compiled(run, sample):
    (text,) = patched(run, "\n" + sample.broken, "Keep the last layer outside the compiled part")
    with graphlab.clean_slate():
        outcome = run("\n" + text)
    outcome.assert_healthy()
    nodes = outcome.trace.events[-2].nodes
    assert sum(node.kind == "AddmmBackward0" for node in nodes) == 1
    assert any(node.region for node in nodes)
