"""Of many silent writes, the culprit is the first that still stands."""

import pytest
from programs import reported_lines

from graphlab.recorder.state import storages
from graphlab.recorder.state.fingerprint import weighted_sum

START = """
        w, x = torch.ones(4, requires_grad=True), torch.ones(4)
        keep = x.clone()
        loss = (w * x).sum()  # saved"""
END = "loss.backward()"


@pytest.fixture(params=["as on the CPU", "as on an accelerator"], autouse=True)
def kind_of_fingerprint(request, monkeypatch):
    if "accelerator" in request.param:
        for module in ("state.storages", "observe.node_hooks"):
            monkeypatch.setattr(f"graphlab.recorder.{module}.fingerprint", weighted_sum)
        assert storages.fingerprint is weighted_sum


@pytest.mark.parametrize(
    "program",
    [
        """
        for _ in range(50):
            x.data.add_(0.01)
            x.data.sub_(0.02)
            x.data.copy_(keep)
        x.data.mul_(3)  # culprit
        """,
        """
        x.data.mul_(3)  # culprit
        for _ in range(50):
            x.data.add_(1)
            x.data.sub_(1)
        """,
        """
        x.data[0] = 7
        x.data[1] = 5  # culprit
        x.data[0] = 1
        """,
        """
        for _ in range(100):
            x.data.add_(0.37)  # culprit
        """,
    ],
)
def test_the_write_that_stands_is_blamed(run, program):
    run(START + program + END).finding("silent-overwrite")


def test_past_what_is_remembered_an_undone_write_is_not_blamed(run):
    program = """
        for _ in range(100):
            x.data.add_(0.37)
        x.data.copy_(keep)
        x.data.mul_(3)
        """
    (finding,) = run(START + program + END).trace.findings
    assert reported_lines(finding.to_dict())["culprit"] is None


OFFLOAD = """
        x.untyped_storage().resize_(0)
        x.untyped_storage().resize_(16)
        """


@pytest.mark.parametrize(
    "refill",
    [
        "x.data.copy_(keep)",
        "x.data[:2] = 1; x.data[2:] = 1",
        "x.untyped_storage().copy_(keep.untyped_storage())",
    ],
)
def test_a_storage_that_is_refilled_as_it_was(run, refill):
    run(f"{START}{OFFLOAD}{refill}\n        {END}").assert_healthy()


def test_a_storage_that_is_refilled_with_other_values(run):
    run(f"{START}{OFFLOAD}x.data.copy_(keep * 2)  # culprit\n        {END}").finding(
        "silent-overwrite"
    )


def test_an_unseen_refill_with_other_values_has_no_culprit(run):
    refill = "x.untyped_storage().copy_((keep * 2).untyped_storage())"
    run(f"{START}{OFFLOAD}{refill}\n        {END}").finding("silent-overwrite")
