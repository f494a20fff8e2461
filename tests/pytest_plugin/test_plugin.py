"""`pytest --graphlab`, on one file of tests that is run once."""

import re
from xml.etree import ElementTree

import pytest
from doc_examples import DOCS
from programs import python

TESTS = """
import unittest
import pytest, torch

def spoil(w):
    loss = (w * w).sum()
    w.data.add_(1)
    return loss

def crash():
    h = torch.ones(2, requires_grad=True).exp()
    h += 1
    h.sum().backward()

@pytest.fixture
def w():
    return torch.ones(2, requires_grad=True)

@pytest.fixture
def loss(w):
    return spoil(w)

@pytest.fixture
def crashed():
    crash()

def test_raises():
    crash()

def test_healthy(w):
    (w * w).sum().backward()

def test_silent(w):
    spoil(w).backward()

def test_forward_in_a_fixture(loss):
    loss.backward()

def test_error_in_a_fixture(crashed):
    pass

def test_caught(w):
    with pytest.raises(RuntimeError):
        w += 1

def test_own_failure(w):
    assert w.sum() == 3

def test_skipped(w):
    spoil(w).backward()
    pytest.skip()

@pytest.mark.xfail(strict=True)
def test_expected_to_fail(loss):
    loss.backward()

@pytest.mark.graphlab_allow("silent-overwrite")
class TestAllowed:
    def test_allowed(self, loss):
        loss.backward()

    def test_another_kind(self, w):
        test_caught(w)

    @pytest.mark.graphlab_allow("leaf-in-place")
    def test_both_allowed(self, w, loss):
        loss.backward()
        test_caught(w)

@pytest.mark.graphlab_allow("any")
def test_any_allowed(loss):
    loss.backward()

@pytest.mark.graphlab_allow("any")
def test_allowed_still_raises():
    crash()

@pytest.mark.graphlab_allow("silent")
def test_mistyped_marker():
    pass

@pytest.fixture
def blinded(w, monkeypatch):
    (w * w).sum().backward()
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="stopped watching"):
        patch.setattr("graphlab.recorder.observe.operations.in_transform", lambda: 1 / 0)
        w.exp()

def test_blind(blinded, w):
    spoil(w).backward()

@pytest.mark.graphlab_allow("silent-overwrite")
def test_blind_with_one_kind_allowed(blinded):
    pass

@pytest.mark.graphlab_allow("any")
def test_blind_with_any_allowed(blinded):
    pass

def test_no_backward(w):
    w.exp()

class Unit(unittest.TestCase):
    def test_unittest_raises(self):
        crash()

    def test_unittest_silent(self):
        with self.subTest():
            loss = spoil(torch.ones(2, requires_grad=True))
        loss.backward()

def test_recordings_do_not_pile_up():
    assert torch._C._len_torch_function_stack() == 1
"""
OVERWRITTEN = r"graphlab found silent-overwrite.*changed +test_it.py:7 +w.data.add_"
EXPLAINED = r"by an inplace operation.*h \[2\] was changed.*changed +test_it.py:12 +h \+= 1"


def run_pytest(folder, *arguments):
    options = ("--strict-markers", "--junitxml=r.xml")
    return python("-m", "pytest", *options, *arguments, cwd=folder)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """Each test's outcome, followed by the text of its report."""
    manual = (DOCS / "debugging.md").read_text("utf-8")
    documented = re.search(r"```python test\n(.*?)```", manual, re.DOTALL)[1]
    folder = tmp_path_factory.mktemp("project")
    (folder / "test_it.py").write_text(TESTS + documented)
    assert run_pytest(folder, "--graphlab").returncode == 1
    return {
        case.get("name"): "".join(f"{each.tag} {each.text}" for each in case) or "passed"
        for case in ElementTree.parse(folder / "r.xml").iter("testcase")
    }


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("raises", f"failure.*{EXPLAINED}"),
        ("healthy", "passed"),
        ("silent", f"failure {OVERWRITTEN}"),
        ("forward_in_a_fixture", f"failure {OVERWRITTEN}"),
        ("error_in_a_fixture", f"error.*{EXPLAINED}"),
        ("caught", r"failure.*graphlab_allow\('leaf-in-place'\)"),
        ("own_failure", "failure(?!.*graphlab)"),
        ("skipped", "skipped"),
        ("expected_to_fail", "skipped"),
        ("allowed", "passed"),
        ("another_kind", "failure graphlab found leaf-in-place"),
        ("both_allowed", "passed"),
        ("any_allowed", "passed"),
        ("allowed_still_raises", f"failure.*{EXPLAINED}"),
        ("mistyped_marker", "error The marker graphlab_allow takes.*not 'silent'"),
        ("blind", "failure.*stopped after 1 backward call and 0 steps.*ZeroDivisionError"),
        ("blind_with_one_kind_allowed", "failure graphlab cannot pass this test"),
        ("blind_with_any_allowed", "passed"),
        ("no_backward", "passed"),
        ("unittest_raises", f"failure.*{EXPLAINED}"),
        ("unittest_silent", f"failure {OVERWRITTEN}"),
        ("a_parameter_cannot_be_overwritten", "passed"),
        ("recordings_do_not_pile_up", "passed"),
    ],
)
def test_outcome(outcomes, name, pattern):
    report = outcomes[f"test_{name}"]
    assert re.match(pattern, report, re.DOTALL), report
    assert "graphlab/recorder" not in report


def test_unasked_it_imports_no_torch_and_knows_its_marker(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import pytest, sys\n"
        "@pytest.mark.graphlab_allow('any')\n"
        "def test_it():\n"
        "    assert 'graphlab.pytest_plugin' in sys.modules and 'torch' not in sys.modules\n"
    )
    done = run_pytest(tmp_path)
    assert done.returncode == 0, done.stdout
