"""`compare` and `diff` find the same cause, each in its own words."""

from functools import partial

import pytest
import torch
from torch import nn

import graphlab


def train(updated=("weight", "bias"), steps=3):
    model = nn.Linear(4, 2)
    optimizer = torch.optim.SGD([getattr(model, name) for name in updated], lr=0.1)
    for x in torch.randn(6, 8, 4)[:steps]:
        model.zero_grad()
        model(x).exp().sum().backward()
        optimizer.step()


WEIGHT_ONLY = partial(train, ["weight"])


@pytest.mark.parametrize(
    ("before", "after", "note", "cause"),
    [
        (
            train,
            WEIGHT_ONLY,
            "Nothing in step 1 matches the reference's model.bias [2].",
            "It no longer updates bias.",
        ),
        (
            WEIGHT_ONLY,
            train,
            "Nothing in step 1 of the reference matches model.bias [2].",
            "It now also updates bias.",
        ),
        (
            train,
            partial(train, steps=2),
            "optimizer steps twice here, and 3 times in the reference.",
            "It takes fewer steps than in BEFORE.",
        ),
    ],
)
def test_both_name_the_cause(before, after, note, cause):
    assert graphlab.compare(after, before).notes == (note,)
    (network,) = graphlab.diff(before, after).networks
    assert network.causes == (cause,)
