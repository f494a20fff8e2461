import pytest
import torch

from graphlab import lessons
from graphlab.teaching.memory import peak_bytes

MIB = 2**20
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
def test_the_peak_is_the_most_held_at_once(device):
    def run():
        for size in (1, 3, 2):
            torch.empty(size * MIB, dtype=torch.uint8, device=device)

    assert peak_bytes(run, torch.device(device)) == 3 * MIB


@pytest.mark.inductor
@pytest.mark.parametrize("device", DEVICES)
def test_donation_saves_about_one_activation(device):
    memory = lessons.get("rae").peak_memory(device)
    if memory.skipped:
        pytest.skip(memory.skipped)
    assert memory.without_donation - memory.with_donation == pytest.approx(MIB, rel=0.5)
