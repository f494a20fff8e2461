"""`%%graphlab --diff` runs BEFORE with the code and the settings that it had, or refuses."""

import gc
import sys
import weakref
from functools import partial

import pytest
import torch

SETUP = """\
import torch, types
from torch import nn
LR, cfg, options = 0.01, {"sign": 1}, types.SimpleNamespace(scale=1)
X = torch.arange(12.0).view(4, 3) / 10
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.act = nn.Linear(3, 1), nn.LeakyReLU(0.5)
    def forward(self, x):
        return self.act(self.layer(x) - 9)
net = Net()
opt = torch.optim.SGD(net.parameters(), lr=LR)
steps, history = 0, []
@torch.enable_grad()
def loss_of(x):
    return cfg["sign"] * options.scale * net(x).square().mean()
def train(power=1):
    global steps
    for _ in range(3):
        opt.zero_grad()
        loss = loss_of(X) ** power / (steps + 1)
        loss.backward()
        opt.step()
        steps += 1
        history.append(loss.item())
"""
FIRST, SECOND = "%%graphlab first\ntrain()", "%%graphlab --diff first\ntrain()"
SCHEDULE = "schedule = torch.optim.lr_scheduler.ExponentialLR(opt, 0.5)\n"
slow = partial(pytest.param, marks=pytest.mark.sweep)


def verdict(notebook, cell=SECOND):
    error, shown = notebook.run(cell)
    assert error is None, error
    opening, report = shown.split("\n\n")[:2]
    return report.partition(":")[0], " ".join(opening.split()).partition("then: ")[2]


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (SETUP.replace("loss.backward", "(-loss).backward"), "train"),
        slow(SETUP.replace("power=1", "power=2"), "train"),
        slow(SETUP.replace("square", "abs"), "loss_of"),
        (SETUP.replace("- 9", "- 5"), "type(net)"),
        slow(SETUP.replace("ReLU(0.5)", "ReLU(0.1)"), "net.act.negative_slope"),
        (SETUP.replace("= 0.01", "= 0.02"), "opt.param_groups[0]['lr']"),
        slow("Net.forward = lambda self, x: self.layer(x)", "type(net).forward"),
        slow("for group in opt.param_groups: group['lr'] = 0.02", "opt.param_groups[0]['lr']"),
        slow("cfg.update(sign=-1)", "cfg"),
        slow("options.scale = 2", "options.scale"),
        slow("net.layer.bias.requires_grad_(False)", "requires_grad"),
    ],
    ids=range(11),
)
def test_an_edit_in_another_cell_is_measured(empty_notebook, edit, named):
    empty_notebook.run(SETUP, FIRST, edit)
    word, names = verdict(empty_notebook)
    assert word == "changed" and named in names
    assert "steps" not in names and "history" not in names


@pytest.mark.sweep
def test_an_edit_stays_an_edit_when_its_cell_runs_again(empty_notebook):
    empty_notebook.run(SETUP, FIRST)
    cell = SECOND.replace("\n", "\noptions.scale = 2\n")
    assert verdict(empty_notebook, cell) == ("changed", "")
    assert verdict(empty_notebook, cell) == ("changed", "options.scale.")
    assert empty_notebook.names["options"].scale == 2 and empty_notebook.names["steps"] == 9


def test_training_and_running_a_cell_again_are_no_edits(empty_notebook):
    body = "\nschedule.step()"
    empty_notebook.run(SETUP + SCHEDULE, FIRST + body)
    model = weakref.ref(empty_notebook.names["net"])
    for cell in ("train()" + body, f"# A comment moves the lines.\n{SETUP}{SCHEDULE}"):
        empty_notebook.run(cell)
        assert verdict(empty_notebook, SECOND + body) == ("same", "")
    gc.collect()
    assert model() is None


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        ("X = X * 2", "X"),
        ("net.act = nn.Tanh()", "net.act"),
        slow("opt = torch.optim.Adam(net.parameters())", "opt"),
        slow(SETUP.replace("= 0, []", "= 100, []"), "history"),
        ("nn.init.zeros_(net.layer.weight)\ntrain()", "net"),
        ("weights = net.layer.bias.detach().numpy(); weights.fill(1)", "net"),
        (
            SETUP.replace(
                "    def forward", "        nn.init.eye_(self.layer.weight)\n    def forward"
            ),
            "net",
        ),
        ("net.forward = lambda x: net.layer(x)", "net.forward"),
        slow("X.mul_(2)", "X"),
        slow(f"import torch; torch.manual_seed(1)\n{SETUP}", "net"),
        slow("for each in net.parameters(): each.register_hook(torch.neg)", "net"),
    ],
    ids=range(11),
)
def test_an_edit_that_cannot_be_undone_is_refused(empty_notebook, edit, named):
    assert f"It used {named}, which" in empty_notebook.refusal(SETUP, FIRST, edit, SECOND)
    empty_notebook.run(FIRST)
    assert verdict(empty_notebook) == ("same", "")


def test_data_that_is_read_again_is_an_edit_only_if_the_file_has_changed(empty_notebook, tmp_path):
    file, read = tmp_path / "x.pt", f"X = torch.load({str(tmp_path / 'x.pt')!r})"
    torch.save(torch.ones(4, 3), file)
    empty_notebook.run(SETUP, read, FIRST, read, "print(net(X), X.clone().mul_(2))")
    assert verdict(empty_notebook) == ("same", "")
    torch.save(torch.zeros(4, 3), file)
    assert "It used X, which" in empty_notebook.refusal(read, "train()", SECOND)


def test_a_rebuilt_model_with_a_harmless_edit_is_the_same(empty_notebook):
    start = "def start(net):\n    X = 0.1\n    nn.init.normal_(net.layer.weight, X)\nstart(net)"
    empty_notebook.run(SETUP, start, FIRST, SETUP.replace("0.5)", "0.5, inplace=True)"), start)
    assert verdict(empty_notebook) == ("same", "net.act.inplace and type(net).")


def test_a_change_says_what_else_was_not_measured(empty_notebook):
    empty_notebook.run(SETUP, FIRST, "nn.init.zeros_(net.layer.weight)")
    shown = " ".join(empty_notebook.run(SECOND.replace("()", "(2)"))[1].split())
    assert "have been given to net. That is not measured" in shown and "changed: " in shown


def test_a_timed_line_is_read_too(empty_notebook):
    first, second = (cell.replace("\n", "\n%time ") for cell in (FIRST, SECOND))
    empty_notebook.run(SETUP, first, "options.scale = 2")
    assert verdict(empty_notebook, second) == ("changed", "options.scale.")


@pytest.mark.parametrize("how", ["reload", *map(slow, ("autoreload", "in the cell", "data"))])
def test_a_module_that_was_reloaded(empty_notebook, tmp_path, monkeypatch, how):
    text = "import torch\nSCALE = 1\ndef shaped(loss):\n    return SCALE * loss\n"
    if how == "data":
        text = text.replace("= 1", "= torch.tensor(1.0)")
    (file := tmp_path / "shaping.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    reload = "importlib.reload(shaping)"
    setup = "import importlib, shaping\n" + SETUP.replace("loss.back", "shaping.shaped(loss).back")
    try:
        empty_notebook.run(setup, FIRST + f"\n{reload}" * (how == "in the cell"))
        file.write_text(text.replace("1", "2").replace("* loss", "* loss**2"))
        if how == "autoreload":
            reload = "from IPython.extensions.autoreload import superreload; superreload(shaping)"
        empty_notebook.run(reload)
        if how in ("in the cell", "data"):
            assert "cannot be replayed as it ran" in empty_notebook.refusal(SECOND)
        else:
            word, names = verdict(empty_notebook)
            assert word == "changed" and "SCALE" in names and "shaping.shaped" in names
            assert sys.modules["shaping"].shaped(3) == 18
    finally:
        sys.modules.pop("shaping", None)
