import sys
import textwrap

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from graphlab import GraphlabError


class Notebook:
    def __init__(self, shell, capsys):
        self.shell, self.names, self._capsys = shell, shell.user_ns, capsys

    def run(self, *cells, cell_id=None):
        """The error of the last cell, and what it printed."""
        for cell in cells:
            self._capsys.readouterr()
            typed = textwrap.dedent(cell).strip("\n")
            result = self.shell.run_cell(typed, store_history=True, cell_id=cell_id)
        return result.error_in_exec, self._capsys.readouterr().out

    def new_cell(self, number):
        assert self.run(f"%graphlab fix --apply {number}")[0] is None
        return self.shell.rl_next_input

    def refusal(self, *cells):
        error, _ = self.run(*cells)
        assert isinstance(error, GraphlabError), error
        return str(error)


@pytest.fixture
def empty_notebook(capsys, monkeypatch, tmp_path):
    """A shell of this process, with the extension loaded."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.delattr(sys, "last_value", raising=False)
    config = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell.instance(config=config, ipython_dir=str(tmp_path))
    shell.rl_next_input = None
    notebook = Notebook(shell, capsys)
    notebook.run("%load_ext graphlab")
    yield notebook
    notebook.run("%unload_ext graphlab")
    InteractiveShell.clear_instance()
