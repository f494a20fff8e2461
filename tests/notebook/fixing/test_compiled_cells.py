"""A kernel keeps what it has compiled, though a replay does not."""

import torch

import graphlab

SETUP = """
    import torch
    net = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.GELU())
    model, x = torch.compile(net, backend="aot_eager"), torch.ones(4, 3)
    def pull():
        return torch.autograd.grad(model(x).sum(), net[0].weight, retain_graph=True)[0]
"""
FAILING = """
    model(x).sum().backward()
    pull()
"""


def test_donation_is_switched_off_together_with_a_reset_of_the_compiler(empty_notebook):
    notebook = empty_notebook
    with graphlab.clean_slate():
        assert "non-empty donated" in str(notebook.run(SETUP, FAILING)[0])
        assert notebook.run("%graphlab fix")[0] is None
        assert torch._functorch.config.donated_buffer and not torch.compiler.config.cache_key_tag
        assert notebook.run(notebook.new_cell(1), "out = model(x)")[0] is None
        assert not notebook.names["out"].grad_fn._forward_cls.metadata.bw_donated_idxs
