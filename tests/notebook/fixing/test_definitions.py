"""A patch to a function of an earlier cell redefines that function, and keeps the models."""

import pytest

FIX = "%graphlab fix"
BUILD = "net = Net(2, 2)\nopt = torch.optim.SGD(net.parameters(), lr=0.1)"
TRAIN = """\
def train(steps):
    for _ in range(steps):
        h = net(torch.ones(2)).sigmoid()
        if steps > 1:
            h += 1
        opt.zero_grad()
        h.sum().backward()
        opt.step()
        log.append(1)"""
NET = """\
class Net(nn.Linear):
    __shift = 1

    def forward(self, x):
        h = super().forward(x).sigmoid()
        h += self.__shift
        return h"""
STEP = "net(torch.ones(2)).sum().backward()\nopt.step()"


@pytest.fixture
def notebook(empty_notebook):
    empty_notebook.run("import torch\nfrom torch import nn\nlog, Net = [], nn.Linear")
    return empty_notebook


def test_a_function_is_redefined_and_nothing_else(notebook):
    notebook.run(f"{BUILD}\n\n{TRAIN}\nwarm = train(1)", "nn.init.constant_(net.weight, 7)")
    net = notebook.names["net"]
    notebook.run("%%graphlab first\ntrain(3), warm", f"{FIX} first")
    patched = notebook.new_cell(1)
    mended = TRAIN.replace("h += 1", "h = h + 1")
    assert patched == f"%%graphlab --diff first\n{mended}\n\n\ntrain(3), warm"
    for runs in (1, 2):  # The second time, the notebook's train is the patched one.
        error, shown = notebook.run(patched)
        assert error is None and "same: every network" in shown and "BEFORE raises" in shown
        assert notebook.names["net"] is net and len(notebook.names["log"]) == 1 + 3 * runs
    assert net.weight.min() > 6


def test_a_method_reaches_the_models_that_exist(notebook):
    notebook.run(NET, BUILD, "net = nn.Sequential(net)", STEP)
    net, kind = notebook.names["net"], notebook.names["Net"]
    forward = kind.forward
    assert notebook.run(FIX)[0] is None and kind.forward is forward
    patched = notebook.new_cell(1)
    assert "Net(2, 2)" not in patched and notebook.run(patched)[0] is None
    assert (notebook.names["net"], notebook.names["Net"]) == (net, kind)

    notebook.run(patched.replace("h = h +", "h *=").removesuffix(STEP), STEP, FIX)
    assert notebook.run(notebook.new_cell(1))[0] is None


@pytest.mark.sweep
def test_a_class_whose_model_the_failed_cell_builds_is_redefined_whole(notebook):
    notebook.run(f"{NET}\nlog.append(1)", f"{BUILD}\n{STEP}", FIX)
    mended = NET.replace("h +=", "h = h +")
    assert notebook.new_cell(1) == f"{mended}\n\n\n{BUILD}\n{STEP}"


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("definition", "call"),
    [
        ("def f(x):\n    h = x.exp()\n    h += 1\n    return h\nheld = [f]", "held[0]"),
        ("f = lambda x: x.exp().add_(1)", "f"),
        (
            "class A:\n    @staticmethod\n    def f(x):\n        return x.exp().add_(1)\na = A()",
            "a.f",
        ),
        (
            "class A(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
            "        self.act = nn.ELU(inplace=True)\n"
            "    def forward(self, x):\n        return self.act(x.exp())\na = A()",
            "a",
        ),
    ],
    ids=["held", "lambda", "static", "layer"],
)
def test_other_definitions(notebook, definition, call):
    notebook.run(f"{definition}\nlog.append(1)", BUILD)
    notebook.run(f"{call}(net(torch.ones(2))).sum().backward()\nopt.step()", FIX)
    assert notebook.run(notebook.new_cell(1))[0] is None and notebook.names["log"] == [1]


def test_a_patch_keeps_the_defaults_that_the_function_was_made_with(notebook):
    train = TRAIN.replace("(steps):\n    for", "(steps=STEPS):\n    for")
    notebook.run(f"{BUILD}\nSTEPS = 2\n{train}", "STEPS = 5", "train()", FIX)
    assert notebook.run(notebook.new_cell(1))[0] is None and notebook.names["log"] == [1, 1]


def test_a_model_that_is_older_than_its_class_is_named(notebook):
    assert "an object of the old Net" in notebook.refusal(NET, BUILD, NET, STEP, FIX)


def test_a_patch_is_compared_with_the_cell_that_it_mends(notebook):
    notebook.run(f"{BUILD}\n{TRAIN}", "%%graphlab a\ntrain(1)", "%%graphlab --diff a b\ntrain(2)")
    notebook.run(f"{FIX} b")
    assert notebook.new_cell(1).startswith("%%graphlab --diff b\n")
