"""Programs whose comments say which line is `# saved`, `# culprit` and `# failed`."""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

PRELUDE = "import torch, torch.nn.functional as F; from torch import nn; torch.manual_seed(0)"
ROLES = ("saved", "culprit", "failed")


def marked_lines(path):
    lines = dict.fromkeys(ROLES)
    for number, text in enumerate(Path(path).read_text(encoding="utf-8").splitlines(), 1):
        for role in re.findall("|".join(ROLES), text.partition("  # ")[2]):
            lines[role] = number
    return lines


def reported_lines(finding):
    """From a finding's JSON form."""
    return {role: finding[role] and finding[role]["line"] for role in ROLES}


@dataclass
class Outcome:
    path: Path
    trace: object
    error: Exception | None

    def finding(self, kind):
        """The first finding, which must be of `kind` and name exactly the marked lines."""
        assert self.trace.findings, f"no finding; the error was {self.error}"
        finding = self.trace.findings[0]
        assert finding.kind == kind
        reported, marked = reported_lines(finding.to_dict()), marked_lines(self.path)
        assert reported == marked, f"{reported} is not {marked}\n{self.trace}"
        assert (self.error is None) == (kind == "silent-overwrite")
        return finding

    def warning(self, kind):
        """The one warning, which must be of `kind` and blame the marked line."""
        self.assert_healthy()
        assert [each.kind for each in self.trace.warnings] == [kind], str(self.trace)
        (warning,) = self.trace.warnings
        reported, marked = reported_lines(warning.to_dict()), marked_lines(self.path)
        assert reported == marked, f"{reported} is not {marked}\n{self.trace}"
        return warning

    def assert_no_warning(self):
        self.assert_healthy()
        assert self.trace.warnings == [], str(self.trace)

    def assert_healthy(self):
        assert self.error is None, self.error
        assert self.trace.findings == [], str(self.trace)
        assert self.trace.backward_count > 0


def python(*arguments, cwd=None, env=None):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)


def graphlab_run(*arguments, **options):
    return python("-m", "graphlab", "run", *arguments, **options)
