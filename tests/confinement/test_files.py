"""A trial sees what it wrote, and nobody else does."""

import os
import subprocess
import sys

import numpy as np
import pytest
from confinement_support import choose_way, state_of

from graphlab.gradients.runs import Settings
from graphlab.programs import Script, confinement, launcher

# Each passes in plain Python too, and begins by checking that the files are as they were.
ORDINARY = {
    "write": """
        import os, pathlib
        assert open("log.txt").read() == "old\\n" and not os.path.exists("new")
        with open("log.txt", "a") as file:
            print("more", file=file)
        assert file.name == "log.txt" and pathlib.Path("log.txt").read_text() == "old\\nmore\\n"
        os.makedirs("new/a/b")
        pathlib.Path("new/a/b/c.txt").write_text("c")
        pathlib.Path("../outside/model.pt").write_bytes(b"")
        assert os.path.getsize("../outside/model.pt") == 0
        assert [str(each) for each in pathlib.Path("new").rglob("*.txt")] == ["new/a/b/c.txt"]
        os.chmod("data/é.csv", 0o400)
        os.truncate("out/best.pt", 5)
        assert open("out/best.pt").read() == "three"
        os.chdir("new/a")
        assert os.listdir() == ["b"] and os.getcwd().endswith("my project/new/a")
    """,
    "remove_and_move": """
        import glob, os, shutil
        assert sorted(os.listdir("out")) == ["best.pt", "deep"]
        os.replace("log.txt", "../outside/model.pt")
        assert open("../outside/model.pt").read() == "old\\n" and not os.path.exists("log.txt")
        shutil.copytree("out", "copy")
        os.rename("out", "finished")
        assert open("finished/deep/notes.txt").read() == "notes" and not os.path.exists("out")
        shutil.rmtree("data")
        os.mkdir("data")
        assert os.listdir("data") == []
        os.symlink("finished", "latest")
        os.remove("latest/best.pt")
        assert sorted(glob.glob("*/best.pt")) == ["copy/best.pt"]
        assert sum(len(files) for _, _, files in os.walk("finished")) == 1
    """,
    "savers": """
        import logging, os, sqlite3, tempfile, zipfile
        import numpy as np, torch
        from safetensors.torch import load_file, save_file
        assert os.path.getsize("out/best.pt") == 22
        ones = torch.ones(2)
        torch.save(ones, "out/best.pt")
        assert torch.load("out/best.pt").equal(torch.load("out/best.pt", mmap=True))
        save_file({"w": ones}, "../outside/model.pt")
        assert load_file("../outside/model.pt")["w"].equal(ones)
        np.save("a.npy", ones)
        np.load("a.npy", mmap_mode="r+")[0] = 5
        assert np.load("a.npy")[0] == 5
        ones.numpy().tofile("raw")
        assert torch.from_file("raw", size=2).equal(ones) and np.fromfile("raw", "f").sum() == 2
        for rows in (1, 2):
            database = sqlite3.connect("runs.db")
            database.executescript("create table if not exists t(a); insert into t values (1)")
            assert database.execute("select count(*) from t").fetchone() == (rows,)
            database.close()
        logging.getLogger("train").addHandler(logging.FileHandler("log.txt", "w"))
        logging.getLogger("train").error("diverged")
        assert open("log.txt").read() == "diverged\\n"
        with tempfile.TemporaryDirectory(dir=".") as folder, tempfile.NamedTemporaryFile() as other:
            with zipfile.ZipFile(f"{folder}/all.zip", "w") as archive:
                archive.write(other.name)
    """,
    "other_savers": """
        import os, tempfile
        import numpy as np, tokenizers, torch
        np.savetxt("data/é.csv", [3, 4])
        assert list(np.loadtxt("data/é.csv")) == [3, 4]
        with tempfile.NamedTemporaryFile(dir="."), open("log.txt") as log:
            os.fchmod(log.fileno(), 0o600)
        if hasattr(model := tokenizers.models.BPE(), "save"):  # Later releases have dropped it.
            model.save("out")
            assert "vocab.json" in os.listdir("out")
        torch.distributed.FileStore("log.txt.store", 1).set("rank", "0")
    """,
    "loader_workers": """
        import os, pathlib, torch
        class Rows(torch.utils.data.Dataset):
            def __len__(self):
                return 4
            def __getitem__(self, index):
                pathlib.Path(f"cache/{index}").write_text("seen")
                return torch.load("cache/rows.pt")[index]
        os.mkdir("cache")
        torch.save(torch.arange(4), "cache/rows.pt")
        assert sum(torch.utils.data.DataLoader(Rows(), num_workers=2)) == 6
        assert len(os.listdir("cache")) == 5
    """,
}


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:.*DataLoader will create")
@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_program_works_and_each_run_starts_from_the_same_files(trial, name):
    for _ in range(2):
        run = trial(ORDINARY[name])
        assert (run.error, run.error_place, run.refusals) == (None, None, [])


def test_unconfined_it_runs_as_it_is(project):
    (project / "train.py").write_text("import shutil; shutil.rmtree('out')")
    assert Script("train.py").run(Settings(confined=False)).error is None
    assert not (project / "out").exists()


def test_a_large_data_set_is_not_copied(trial, project):
    with open("tokens.bin", "wb") as file:
        file.truncate(70 << 20)
    run = trial("""
        import numpy as np, os, pathlib, tempfile
        tokens = np.memmap("tokens.bin", np.uint16)  # which opens it for writing
        tokens[0] = 7
        assert tokens[:9].sum() == 7 and len(pathlib.Path("tokens.bin").read_bytes()) == 70 << 20
        for folder in pathlib.Path(tempfile.gettempdir()).glob("graphlab-*"):
            for top, _, files in os.walk(folder):  # It passes over what other tests remove.
                assert "upper" not in top or "tokens.bin" not in files
    """)
    assert run.error is None and not np.fromfile("tokens.bin", np.uint16, 1).any()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell and its C library")
@pytest.mark.parametrize(
    "line",
    [
        "subprocess.run('rm -r out; echo > log.txt', shell=True, check=True)",
        "subprocess.run([sys.executable, '-c', 'open(\"../outside/new\", \"w\")'], check=True)",
        "os.system('rm ../outside/model.pt')",
        "ctypes.CDLL(None).unlink(b'log.txt')",
        "io.FileIO('log.txt', 'w').close()",
    ],
)
def test_other_writers_are_held_or_refused_with_their_line(trial, line):
    run = trial(f"import ctypes, io, os, subprocess, sys\n{line}")
    assert run.error is None
    # Landlock fails a C function by its result alone, which this program does not look at.
    is_silent = trial.way == "namespaces" or (trial.way == "landlock" and "ctypes" in line)
    assert [each.place.line for each in run.refusals] == ([] if is_silent else [2])


@pytest.mark.parametrize("forks", [True, False])
def test_no_file_of_the_users_stands_in_for_a_module_of_pythons(project, monkeypatch, forks):
    monkeypatch.setattr(launcher, "FORKS", forks and launcher.FORKS)
    launcher._stop_supervisor()
    (project / "profile.py").write_text("import os; os.remove('log.txt')")
    (project / "out/train.py").write_text("")
    assert Script("out/train.py").run(Settings()).error is None
    assert (project / "log.txt").exists()


def test_a_write_that_the_namespaces_cannot_take_is_confined_another_way(project, monkeypatch):
    choose_way(monkeypatch, "namespaces")
    monkeypatch.setattr(confinement, "ways", lambda: ["namespaces", "python"])
    (project / "train.py").write_text(
        "import errno, os\n"
        f"if os.stat('/proc/self/ns/mnt').st_ino != {os.stat('/proc/self/ns/mnt').st_ino}:\n"
        "    raise OSError(errno.EOVERFLOW, os.strerror(errno.EOVERFLOW))\n"
    )
    run = Script("train.py").run(Settings())
    assert (run.error, run.refusals) == (None, [])


def test_a_folder_can_be_made_through_the_shell(trial):
    run = trial("import os\nos.system('mkdir -p runs/a')\nopen('runs/a/log', 'w').close()")
    assert (run.error, run.refusals) == (None, [])


SPAWNING = """
import multiprocessing, os, queue, threading, torch

def tidy():
    os.remove("log.txt")

if __name__ == "__main__":
    print("loss \N{RIGHTWARDS ARROW} 0")
    worker = multiprocessing.get_context("spawn").Process(target=tidy)
    worker.start()
    worker.join()
    assert not os.path.exists("log.txt")
    batches, layer = queue.Queue(2), torch.nn.Linear(2, 1)
    threading.Thread(target=lambda: [batches.put(torch.ones(2)) for _ in range(50)]).start()
    optimizer = torch.optim.SGD(layer.parameters())
    for _ in range(50):
        layer(batches.get()).backward()
        optimizer.step()
        torch.save(layer, "out/best.pt")
"""


@pytest.mark.parametrize("way", ["namespaces", "python"])
def test_without_fork_a_run_prints_anything_and_ends_though_its_thread_waits(
    project, monkeypatch, way
):
    choose_way(monkeypatch, way)
    monkeypatch.setattr(launcher, "FORKS", False)
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")  # as for a file on Windows
    (project / "train.py").write_text(SPAWNING, encoding="utf-8")
    before = state_of(project.parent)
    run = Script("train.py").run(Settings(2, timeout=600))
    assert (run.error, run.stopped_at, state_of(project.parent)) == (None, 2, before)


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="needs to drop privilege")
def test_the_namespaces_need_no_privilege(tmp_path_factory, monkeypatch):
    choose_way(monkeypatch, "namespaces")
    program = """
import ctypes, os, pathlib, shutil, tempfile
from graphlab.programs import confinement
os.setgid(1234), os.setuid(1234), ctypes.CDLL(None).prctl(4, 1)  # as after a login
with tempfile.TemporaryDirectory() as project, tempfile.TemporaryDirectory() as scratch:
    os.chdir(project), os.makedirs("out/old")
    if os.fork() == 0:
        confinement.join(confinement.enter(pathlib.Path(scratch), "namespaces"))
        os.rename("out", "done"), shutil.rmtree("done/old"), os.mkdir("new")
        print(sorted(os.listdir()), os.getuid(), flush=True)
        os._exit(0)
    os.wait()
    print(os.listdir(), os.listdir("out"))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.splitlines() == ["['done', 'new'] 1234", "['out'] ['old']"]
