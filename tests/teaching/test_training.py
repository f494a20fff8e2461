"""Each claim in a lesson's training note."""

from statistics import mean

import pytest

from graphlab import lessons


def curve(name, variant, metric, **options):
    training = lessons.get(name).train(variant, "cpu", **options)
    assert training.error is None
    return training.curves[metric]


def test_the_threads_fix_never_earns_a_reward():
    assert max(curve("molgan", "both_backwards", "reward")) == 0
    assert curve("molgan", "detach", "reward")[-1] == 1
    assert curve("molgan", "detach_without_zeroing", "reward")[-1] == 1


def test_both_backwards_bias_bigans_discriminator():
    def late(variant, metric):
        return mean(curve("bigan", variant, metric)[-50:])

    assert late("second_forward", "score of imputed values") == pytest.approx(0.5, abs=0.04)
    assert late("both_backwards", "score of imputed values") == pytest.approx(2 / 3, abs=0.04)
    assert late("fused_adam", "imputation error") < 1.1 * late("second_forward", "imputation error")


@pytest.mark.parametrize("variant", ["detach_both", "all_backwards"])
def test_ganimator_learns_even_from_the_wrong_gradient(variant):
    losses = curve("ganimator", variant, "fine loss", steps=30)
    assert losses[-1] < losses[0] / 5


def test_raes_exact_fixes_agree_and_the_wrong_one_still_learns():
    outside, flag, wrong = (
        curve("rae", variant, "reconstruction error", steps=50)
        for variant in ("last_layer_outside", "flag_before_compile", "norms_at_output")
    )
    assert outside == pytest.approx(flag)
    assert wrong != pytest.approx(outside)
    assert wrong[-1] < wrong[0] / 2


def test_the_adjoint_fits_its_measurements():
    misfit = curve("adjoint", "merge_calls", "misfit", steps=20)
    assert misfit[-1] < misfit[0] / 5


def test_progress_is_reported_after_every_step():
    seen = []
    lessons.get("molgan").train(
        "detach", steps=3, progress=lambda run: seen.append((run.done, len(run.curves["reward"])))
    )
    assert seen == [(1, 1), (2, 2), (3, 3)]


def test_a_step_that_raises_ends_the_run():
    training = lessons.get("molgan").train("original")
    assert (training.done, training.curves) == (0, {})
    assert "inplace operation" in training.error
