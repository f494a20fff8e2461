"""The commands leave a project, and a folder outside it, as they were: however they end."""

import signal
import subprocess
import sys

import psutil
import pytest
from confinement_support import SLEEP, choose_way, sleeper_under, state_of

from graphlab.cli import main

NETWORK = """
import torch

class Net({base}):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def forward(self, x):
        y = self.layer(x).sigmoid()
        y *= 2
        return {{"loss": y.mean()}}
"""
TRAINER = f"""
from transformers import Trainer, TrainingArguments
{NETWORK.format(base="torch.nn.Module")}
arguments = TrainingArguments(
    "out", max_steps=3, save_steps=1, save_total_limit=1, use_cpu=True, report_to=[]
)
trainer = Trainer(Net(), arguments, train_dataset=[{{"x": torch.ones(2)}}] * 24)
trainer.train()
trainer.save_model("../outside")
assert torch.load("out/checkpoint-3/optimizer.pt")
"""
LIGHTNING = f"""
import lightning
from lightning.pytorch import callbacks, loggers
{NETWORK.format(base="lightning.LightningModule")}
    def training_step(self, batch, index):
        self.log("index", float(index))
        return self(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

keep = callbacks.ModelCheckpoint("../outside", save_last=True, enable_version_counter=False)
logger = loggers.CSVLogger("out", version=0)
trainer = lightning.Trainer(accelerator="cpu", max_epochs=3, callbacks=keep, logger=logger)
trainer.fit(Net(), torch.utils.data.DataLoader(torch.ones(1, 2)))
assert torch.load(keep.last_model_path, weights_only=False)["epoch"] == 2
"""
PROGRAMS = {"trainer": TRAINER, "lightning": LIGHTNING}


@pytest.fixture
def trained(project):
    """What earlier training has left, and what these programs would replace or prune."""
    names = "out/checkpoint-1/optimizer.pt out/checkpoint-900/optimizer.pt ../outside/last.ckpt"
    names += " ../outside/model.safetensors out/lightning_logs/version_0/metrics.csv"
    for name in names.split():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("three days of training")
    return project


@pytest.mark.parametrize(
    ("name", "way"),
    [
        ("trainer", "namespaces"),
        ("lightning", "python"),
        pytest.param("trainer", "python", marks=pytest.mark.sweep),
        pytest.param("trainer", "landlock", marks=pytest.mark.sweep),
        pytest.param("lightning", "namespaces", marks=pytest.mark.sweep),
        pytest.param("lightning", "landlock", marks=pytest.mark.sweep),
    ],
)
def test_fix_and_diff_change_nothing(trained, monkeypatch, capsys, name, way):
    choose_way(monkeypatch, way)
    (trained / "train.py").write_text(PROGRAMS[name])
    (trained / "mended.py").write_text(PROGRAMS[name].replace("y *= 2", "y = y * 2"))
    before = state_of(trained.parent)
    assert main(["fix", "train.py"]) == 0 and main(["diff", "mended.py", "mended.py"]) == 0
    printed = capsys.readouterr().out
    assert "+        y = y * 2" in printed and "Compared over 3 steps" in printed
    assert "--unconfined" not in printed and state_of(trained.parent) == before


IN_A_NOTEBOOK = """
import sys, IPython
shell = IPython.InteractiveShell.instance()
shell.run_cell("%load_ext graphlab", store_history=True)
for cell in sys.argv[1:]:
    shell.run_cell(cell, store_history=True)
    print("failed", flush=True)
    input()
    shell.run_cell("%graphlab fix", store_history=True).raise_error()
    print("searched", flush=True)
    input()
"""


def test_the_magic_changes_nothing(trained, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
    command = [sys.executable, "-c", IN_A_NOTEBOOK, *PROGRAMS.values()]
    with subprocess.Popen(command, stdin=-1, stdout=-1, encoding="utf-8") as shell:

        def output_until(word):
            lines = []
            for line in shell.stdout:
                if line.endswith(f"{word}\n"):
                    break
                lines.append(line)
            state = state_of(trained.parent)
            print(file=shell.stdin, flush=True)
            return "".join(lines), state

        for _ in PROGRAMS:
            before, (printed, after) = output_until("failed")[1], output_until("searched")
            assert "+        y = y * 2" in printed and "Compared over 3 steps" in printed
            assert "--unconfined" not in printed and after == before


@pytest.mark.skipif(sys.platform != "linux", reason="finds the trial by its name in /proc")
@pytest.mark.parametrize(
    ("words", "ending"),
    [
        ("fix --apply 1 train.py", "SIGINT"),
        ("diff train.py train.py", "SIGINT"),
        ("fix train.py", "SIGKILL"),
    ],
)
def test_an_interrupted_command_leaves_nothing_behind(
    project, tmp_path_factory, monkeypatch, words, ending
):
    scratch = tmp_path_factory.mktemp("t")
    monkeypatch.setenv("TMPDIR", str(scratch))
    (project / "train.py").write_text(
        "import os, shutil\nshutil.rmtree('out')\n"
        f"if os.fork() == 0: os.setsid(); {SLEEP}\nos.wait()"
    )
    before = state_of(project.parent)
    command = [sys.executable, "-m", "graphlab", *words.split()]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        started = sleeper_under(process)
        process.send_signal(signal.Signals[ending])
        assert "Traceback" not in process.communicate(timeout=300)[1]
    assert process.returncode == {"SIGINT": 130, "SIGKILL": -9}[ending] and len(started) == 3
    assert all(each.status() == "zombie" for each in psutil.wait_procs(started, timeout=2)[1])
    assert not list(scratch.glob("graphlab*")) and state_of(project.parent) == before
