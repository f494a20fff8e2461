"""What the other tests rely on. These hold on CUDA too, which keeps the stand-in honest."""

import copy
import threading

import pytest
import torch
from device_support import count_host_waits
from programs import python
from torch import nn


def test_backward_runs_on_an_engine_thread(accelerator):
    threads = []
    weight = torch.ones(2, device=accelerator, requires_grad=True)
    weight.register_hook(lambda gradient: threads.append(threading.get_ident()))
    weight.square().sum().backward()
    assert len(threads) == 1 and threads[0] != threading.get_ident()


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.ReLU(True)), (4, 3)),
        (lambda: nn.Conv1d(2, 3, 2), (4, 2, 5)),
        (lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0), (3, 2, 4)),
        (lambda: nn.GRU(3, 2), (4, 2, 3)),
        (lambda: nn.LSTM(3, 2), (4, 2, 3)),
    ],
)
def test_layers_compute_what_they_do_on_the_cpu(make, shape, accelerator):
    def results(model, x):
        output = model(x)
        output = output[0] if isinstance(output, tuple) else output
        nn.functional.mse_loss(output, output.detach().sin()).backward()
        return [output, *model.buffers(), *(weight.grad for weight in model.parameters())]

    model, x = make().double(), torch.randn(shape, dtype=torch.float64)
    moved = results(copy.deepcopy(model).to(accelerator), x.to(accelerator))
    torch.testing.assert_close(moved, results(model, x), check_device=False)


def test_a_module_keeps_its_parameters_when_it_moves(accelerator):
    layer = nn.Linear(2, 2)
    weight = layer.weight
    assert layer.to(accelerator).weight is weight


def test_devices_do_not_mix(accelerator):
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device=accelerator) + torch.ones(2)


def test_it_has_a_random_stream_of_its_own(accelerator):
    torch.manual_seed(0)
    first, on_cpu = torch.rand(3, device=accelerator), torch.rand(3)
    torch.manual_seed(0)
    assert torch.equal(torch.rand(3), on_cpu)
    assert torch.equal(torch.rand(3, device=accelerator), first)
    assert not torch.equal(first.cpu(), on_cpu)


@pytest.mark.parametrize(
    ("call", "waits"),
    [
        (lambda x: x.sum().item(), True),
        (lambda x: x.tolist(), True),
        (lambda x: torch.equal(x, x + 1), True),
        (lambda x: x[x > 0], True),
        (lambda x: x.new_tensor([1.0]), True),
        (lambda x: (x * 2).isfinite().all(), False),
        (lambda x: x[x.long()], False),
    ],
)
def test_host_waits_are_counted(call, waits, accelerator):
    x = torch.ones(3, device=accelerator)
    with count_host_waits() as counted:
        call(x)
    assert (counted.count > 0) == waits


def test_a_child_process_has_it_too(accelerator):
    done = python("-c", "import torch; print(torch.accelerator.current_accelerator())")
    assert done.stdout.strip() == accelerator, done.stderr
