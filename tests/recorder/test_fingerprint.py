import pytest
import torch

from graphlab.recorder.state.fingerprint import differ, fingerprint, weighted_sum

CHANGES = [torch.neg, lambda x: x.flip(0), lambda x: x.t(), lambda x: x.nextafter(x + 1)]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("take", [fingerprint, lambda x: weighted_sum(x.contiguous())])
def test_any_change_shows_and_a_copy_does_not(take, change):
    x = torch.arange(16.0).view(4, 4)
    assert differ(take(x), take(change(x)))
    assert not differ(take(x), take(x.t().clone().t()))


def test_nan_equals_itself():
    x = torch.tensor([float("nan")])
    assert not differ(fingerprint(x), fingerprint(x.clone()))


def test_a_fused_step_is_caught_on_an_accelerator(run, accelerator):
    run(f"""
        net = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1)).to({accelerator!r})
        opt = torch.optim.Adam(net.parameters(), fused=True)
        loss = net(torch.ones(2, 3, device={accelerator!r})).sum()  # saved
        loss.backward(retain_graph=True)
        opt.step()  # culprit
        loss.backward()
    """).finding("silent-overwrite")


def test_one_element_with_a_stride():
    table = torch.arange(3.0).view(1, 3)
    column = table[:, 1].contiguous()
    assert column.stride() == (3,)
    assert not differ(weighted_sum(column), weighted_sum(torch.ones(1)))
    assert differ(weighted_sum(column), weighted_sum(table[:, 2]))


def test_a_write_to_one_element_with_a_stride_is_caught(run):
    run("""
        table, w = torch.ones(1, 3), torch.ones(1, requires_grad=True)
        loss = (w * table[:, 1]).sum()  # saved
        table.data.mul_(2)  # culprit
        loss.backward()
    """).finding("silent-overwrite")
