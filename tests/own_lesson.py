"""The smallest lesson that an instructor could write, as source."""

MODELS = """\
import torch
from torch import nn


def build():
    model = nn.Linear(4, 4)
    return {"model": model, "sgd": torch.optim.SGD(model.parameters()), "x": torch.randn(8, 4)}
"""

LESSON = """
from graphlab.exercises import exact_step
from graphlab.lessons import Lesson


def reference(model, sgd, x):
    exact_step({sgd: (model(x).tanh() + x).square().mean()})


lesson = Lesson("résidu", "A residual", build=build, references={"plain": reference})
"""

VARIANTS = """

@lesson.variant("The reported code", "raises", "+= overwrites what tanh saved.")
def original(model, sgd, x):
    output = model(x).tanh()
    output += x  # écrase
    output.square().mean().backward()
    sgd.step()


@lesson.variant("Add out of place", "correct", "The sum is a new tensor.")
def out_of_place(model, sgd, x):
    output = model(x).tanh()
    output = output + x
    output.square().mean().backward()
    sgd.step()
"""

SOURCE = MODELS + LESSON + VARIANTS
