"""Reading a live graph that nothing recorded."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import graphlab
from graphlab.api.recording import explain_unrecorded
from graphlab.trace.graph import ancestry


def test_an_unrecorded_error_names_the_tensor_and_guesses_no_line():
    critic = nn.Sequential(nn.Linear(3, 5), nn.Linear(5, 1))
    loss = critic(torch.ones(2, 3)).sum()
    loss.backward(retain_graph=True)
    torch.optim.SGD(critic.parameters(), 0.1).step()
    with pytest.raises(RuntimeError) as caught:
        loss.backward()
    (finding,) = explain_unrecorded(caught.value).findings
    assert (finding.tensor.name, finding.tensor.shape) == ("critic.1.weight", [1, 5])
    assert (finding.saved, finding.culprit, finding.failed.text) == (None, None, "loss.backward()")


@pytest.mark.parametrize(
    ("program", "kind"),
    [
        (lambda w: [(y := w.exp()).backward(), y.backward()], "graph-freed"),
        (lambda w: w.add_(1), "leaf-in-place"),
        (lambda w: (w * 2).unbind()[0].add_(1), "view-in-place"),
        (lambda w: w.detach().backward(), "no-grad-path"),
        (lambda w: torch.autograd.grad(w * 2, w.clone()), "no-grad-path"),
    ],
)
def test_every_kind_is_explained_unrecorded(program, kind):
    with pytest.raises(RuntimeError) as caught:
        program(torch.ones(1, requires_grad=True))
    (finding,) = explain_unrecorded(caught.value).findings
    assert (finding.kind, finding.saved) == (kind, None)
    assert finding.failed.file == __file__


def forecast(tensor):
    return graphlab.show(tensor).events[0].retain_raises


def test_show_reads_live_stale_and_freed_graphs():
    w = torch.ones(2, requires_grad=True)
    y = w.exp()
    loss = y.sum()
    assert forecast(loss) is False
    y.add_(1)
    assert forecast(loss) is True
    loss = w.exp().sum()
    loss.backward()
    assert forecast(loss) is True
    assert forecast(w.detach()) is True


def test_show_does_not_rerun_a_checkpoint():
    norm = nn.BatchNorm1d(2)
    loss = checkpoint(norm, torch.randn(4, 2, requires_grad=True), use_reentrant=False).sum()
    assert len(ancestry(graphlab.show(loss).events[0].roots)) == 5
    assert norm.num_batches_tracked == 1
    loss.backward()


def test_show_refuses_what_is_not_a_tensor():
    with pytest.raises(graphlab.GraphlabError, match="type float"):
        graphlab.show(1.5)
