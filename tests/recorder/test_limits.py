"""The claims of docs/limits.md that no other test backs. If one starts to fail, mend the page."""

import runpy
import traceback
import weakref

import numpy as np
import pytest
import torch

import graphlab
from graphlab.recorder.torch_internals import autograd

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")

START = """
        import threading
        w, x, net = torch.ones(4, requires_grad=True), torch.ones(4), nn.Linear(4, 4)
        def in_thread(function):
            (thread := threading.Thread(target=function)).start()
            thread.join()
        def bump(x):
            return x.add_(1)
        def bump_silently(x):
            return x.data.add_(1)
        def custom(forward, backward):
            methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
            return type("Custom", (torch.autograd.Function,), methods).apply
        loss = (w * x).sum()
        """
NOTHING, RAISES, SILENT, CUT = None, "modified-in-place", "silent-overwrite", "no-grad-path"

# What stands between the forward and `loss.backward()`, and the finding, which has no culprit.
UNSEEN = {
    "numpy": ("x.numpy()[0] = 5", SILENT),
    "dlpack": ("import numpy; numpy.from_dlpack(x)[0] = 5", SILENT),
    "thread": ("in_thread(lambda: bump(x))", RAISES),
    "thread, silently": ("in_thread(lambda: bump_silently(x))", NOTHING),
    "TorchScript": ("torch.jit.script(bump)(x)", RAISES),
    "TorchScript, silently": ("torch.jit.script(bump_silently)(x)", NOTHING),
    "storage": ("x.untyped_storage().fill_(0)", NOTHING),
    "tracer": ("torch.jit.trace(bump, x, check_trace=False)", RAISES),
    "transform": ("torch.vmap(bump)(x)", RAISES),
    "transform, silently": ("alias = x.data; torch.vmap(bump)(alias)", NOTHING),
    "compiled, silently": ("torch.compile(bump_silently, backend='eager')(x)", NOTHING),
    "hook beside a compiled part": (
        "loss = loss + torch.compile(torch.sin, backend='aot_eager')(w).sum()\n"
        "        loss.register_hook(lambda _: [bump_silently(x), None][1])",
        NOTHING,
    ),
    "ctx attribute": (
        "keep = lambda ctx, w, x: setattr(ctx, 'x', x) or w * x\n"
        "        loss = custom(keep, lambda ctx, grad: (grad * ctx.x, None))(w, x).sum(); bump(x)",
        NOTHING,
    ),
    "a custom backward's own write": (
        "keep = lambda ctx, w, x: ctx.save_for_backward(x) or w * x\n"
        "        spoil = lambda ctx, grad: (grad * bump_silently(ctx.saved_tensors[0]), None)\n"
        "        loss = custom(keep, spoil)(w, x).sum()",
        NOTHING,
    ),
    "packed": (
        "with torch.autograd.graph.saved_tensors_hooks(lambda t: {0: t}, lambda d: d[0]):\n"
        "            loss = (w * x).sum()\n"
        "        bump(x)",
        NOTHING,
    ),
    "checkpointed bias": (
        "from torch.utils.checkpoint import checkpoint\n"
        "        loss = checkpoint(lambda w: net(w).sin().sum(), w, use_reentrant=False)\n"
        "        bump_silently(net.bias)",
        NOTHING,
    ),
    "cut in a compiled call": (
        "loss = torch.compile(lambda y: y.detach() * 2, backend='eager')(loss)",
        CUT,
    ),
    "compiled call under no_grad": (
        "with torch.no_grad(): loss = torch.compile(torch.sin, backend='eager')(loss)",
        CUT,
    ),
    "an old constructor": ("loss = torch.FloatTensor([0])", CUT),
    "numbers handed over by other code": (
        "import queue; box = queue.Queue(); box.put_nowait(loss.item())\n"
        "        loss = x.sum().exp() * torch.randn(()) * box.get()",
        CUT,
    ),
}
RIGHT_GRADIENT = {
    "hook beside a compiled part": "w.cos() + 1",
    "checkpointed bias": "(net(w) - 1).cos() @ net.weight",
}


def findings_of(path):
    with graphlab.record() as trace:
        try:
            variables = runpy.run_path(str(path))
        except RuntimeError:
            variables = None
    assert [notice for notice in trace.notices if "does not show" not in notice] == []
    return [(each.kind, each.culprit and each.culprit.text) for each in trace.findings], variables


@pytest.mark.parametrize("name", UNSEEN)
def test_what_is_not_seen(write_program, name):
    program, kind = UNSEEN[name]
    if "torch.jit" in program and not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    if name == "dlpack" and not np.from_dlpack(torch.ones(1)).flags.writeable:
        pytest.skip("this NumPy cannot write through DLPack")
    findings, variables = findings_of(write_program(f"{START}{program}\n        loss.backward()"))
    assert findings == ([(kind, None)] if kind else [])
    if kind is NOTHING:  # and yet the gradient is wrong
        right = RIGHT_GRADIENT.get(name, "torch.ones(4)")
        assert not torch.allclose(variables["w"].grad, eval(right, variables))


@pytest.mark.skipif(torch.__version__ >= "2.16", reason="this torch shows what CopySlices saves")
def test_a_silent_write_to_what_an_in_place_operation_on_a_view_saved(write_program):
    program = "h = w + 0; h[:2].mul_(x[:2]); bump_silently(x); h.sum().backward()"
    findings, variables = findings_of(write_program(START + program))
    assert (findings, variables["w"].grad[0]) == ([], 2)


@pytest.mark.parametrize(
    ("program", "culprit"),
    [
        ("bump_silently(x); (loss * 0).backward()", "return x.data.add_(1)"),
        (
            "x.data.add_(0.3)\n        x.data.sub_(0.3); loss.backward()",
            "x.data.add_(0.3)",
        ),
    ],
    ids=["multiplied by zero", "undone up to rounding"],
)
def test_a_change_that_hardly_matters_is_reported(write_program, program, culprit):
    assert findings_of(write_program(START + program))[0] == [(SILENT, culprit)]


def test_a_graph_that_is_cut_but_runs_is_at_most_a_warning():
    net = torch.nn.Linear(2, 1)
    for optimizer, kinds in ((None, []), (torch.optim.SGD(net.parameters()), ["no-gradient"])):
        with graphlab.record() as trace:
            net(torch.ones(2)).detach().requires_grad_().backward()
            if optimizer:
                optimizer.step()
        assert (trace.findings, [each.kind for each in trace.warnings]) == ([], kinds)


def test_a_caught_errors_stack_has_a_line_of_graphlab():
    weight = torch.ones(2, requires_grad=True)
    with graphlab.record(), pytest.raises(RuntimeError) as caught:
        weight + torch.ones(3)
    assert len(traceback.extract_tb(caught.tb)) > 1


def test_what_a_program_can_find_if_it_looks():
    weight = torch.ones(2, requires_grad=True)
    with graphlab.record():
        result = weight.exp()
        assert torch.overrides.has_torch_function((weight,))
        assert weakref.getweakrefcount(weight)
    assert all(key.startswith("graphlab") for key in result.grad_fn.metadata)
    assert result.grad_fn.metadata and not autograd.mode_count()


def test_a_network_that_is_its_own_teacher_can_be_blamed_wrongly():
    net, x = torch.nn.Linear(2, 2), torch.ones(2)
    prediction = net(x).detach()
    with pytest.raises(RuntimeError), graphlab.record() as trace:
        with torch.no_grad():
            target = net(x + 1)
        (prediction - target).sum().backward()
    assert trace.findings[0].culprit.text == "target = net(x + 1)"
