"""The overlay answers as the disk does, whatever a program does to its files."""

import os
import random
import shutil
import sys
from pathlib import Path

import pytest
from confinement_support import choose_way, state_of

from graphlab.programs.confinement import call_confined

SEEDS = range(60)
NAMES = ("a", "b", "a/a", "a/b", "b/a", "a/a/a", "link", "link/a", "a/../b", "c")
DEEDS = (
    lambda path, _: Path(path).read_text(),
    lambda path, other: Path(path).write_text(other),
    lambda path, other: _write(path, "a", other),
    lambda path, other: _write(path, "x", other),
    lambda path, other: _write(path, "r+", other),
    lambda path, _: os.mkdir(path),
    lambda path, _: os.makedirs(path, exist_ok=True),
    lambda path, _: os.remove(path),
    lambda path, _: os.rmdir(path),
    lambda path, _: shutil.rmtree(path),
    lambda path, _: os.truncate(path, 1),
    lambda path, _: sorted(os.listdir(path)),
    lambda path, _: (os.path.isdir(path), os.path.isfile(path), os.path.lexists(path)),
    lambda path, _: os.path.relpath(Path(path).resolve()),
    lambda path, _: os.symlink("c", path),
    lambda path, other: os.replace(path, other),
    shutil.copyfile,
)


def _write(path, mode, text):
    with open(path, mode) as file:
        file.write(text)


def answers(seed):
    chance, given = random.Random(seed), []
    for _ in range(40):
        number, path, other = chance.randrange(len(DEEDS)), *chance.choices(NAMES, k=2)
        try:
            given.append((number, path, other, DEEDS[number](path, other)))
        except (OSError, RuntimeError):
            given.append((number, path, other, "fails"))
    return [*given, sorted((top, sorted(files)) for top, _, files in os.walk("."))]


@pytest.mark.skipif(sys.platform == "win32", reason="makes symbolic links")
def test_random_programs_get_the_same_answers(tmp_path, monkeypatch):
    choose_way(monkeypatch, "python")

    def each_seed(top):
        for seed in SEEDS:
            os.chdir(top / str(seed))
            yield answers(seed)

    for top in (tmp_path / "real", tmp_path / "confined"):
        for seed in SEEDS:
            (top / f"{seed}/a/a").mkdir(parents=True)
            (top / f"{seed}/link").symlink_to("a")
            for name in ("a/a/a", "a/b", "b"):
                (top / str(seed) / name).write_text(name)
    monkeypatch.chdir(tmp_path)
    before = state_of(tmp_path / "confined")
    confined = call_confined(lambda _: list(each_seed(tmp_path / "confined")))
    assert state_of(tmp_path / "confined") == before
    for given, expected in zip(confined, each_seed(tmp_path / "real"), strict=True):
        assert given == expected
