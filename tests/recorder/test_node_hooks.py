"""A write during backward counts if, and only if, a node reads the tensor afterwards."""

import pytest

PROGRAM = """
        class Times(torch.autograd.Function):
            @staticmethod
            def forward(ctx, a, b):
                ctx.save_for_backward(b)
                return a * b
            @staticmethod
            def backward(ctx, grad):
                result = grad * ctx.saved_tensors[0]
                {after_reading}
                return result, None
        def spoil(*_):
            x.data.add_(1)  # culprit
        w = torch.ones(4, requires_grad=True)
        for step in range({steps}):
            w.grad, x = None, torch.ones(4)
            h = {product}(w, x)  # saved
            if step == {steps} - 1:
                {hook}
            h.sum().backward()
        assert w.grad[0] == {gradient}
"""
products = pytest.mark.parametrize("product", ["torch.mul", "Times.apply"])


@products
@pytest.mark.parametrize("steps", [1, 20])
@pytest.mark.parametrize("hook", ["h.register_hook(spoil)", "h.grad_fn.register_prehook(spoil)"])
def test_a_hook_overwrites_what_its_own_node_is_about_to_read(run, product, hook, steps):
    program = PROGRAM.format(product=product, hook=hook, steps=steps, gradient=2, after_reading="")
    run(program).finding("silent-overwrite")


@products
@pytest.mark.parametrize("hook", ["h.grad_fn.register_hook(spoil)", "w.register_hook(spoil)"])
def test_a_hook_that_comes_after_the_node_does_no_harm(run, product, hook):
    program = PROGRAM.format(product=product, hook=hook, steps=1, gradient=1, after_reading="")
    run(program).assert_healthy()


def test_a_custom_backward_may_reuse_what_it_has_read(run):
    hook = "h.grad_fn.register_hook(lambda *_: None)"
    options = {"product": "Times.apply", "hook": hook, "steps": 1, "gradient": 1}
    run(PROGRAM.format(**options, after_reading="spoil()")).assert_healthy()
