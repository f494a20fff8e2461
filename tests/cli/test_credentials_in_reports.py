"""`fix` and `diff` quote the error that ended a trial."""

import pytest
from made_up_keys import made_up, shows

from graphlab.cli import main

KEY = made_up("Hugging Face")


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("command", "ending"),
    [
        ("fix", "raise ValueError(KEY)"),
        ("fix", "print('Refused', KEY); raise SystemExit(2)"),
        ("diff", "raise subprocess.CalledProcessError(1, ['upload', '--token', KEY])"),
    ],
)
def test_the_error_that_ends_a_trial_is_masked(tmp_path, monkeypatch, capsys, command, ending):
    (tmp_path / "train.py").write_text(f"import subprocess\nKEY = {KEY!r}\n{ending}\n")
    scripts = ["train.py"] * (2 if command == "diff" else 1)
    monkeypatch.chdir(tmp_path)
    main([command, "--json", "report.json", *scripts])
    for text in ("".join(capsys.readouterr()), (tmp_path / "report.json").read_text("utf-8")):
        assert "<redacted>" in text and not shows(KEY, text)
