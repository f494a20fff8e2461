from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch._dynamo import config as dynamo_config
from torch._functorch import config
from torch._inductor import config as inductor_config

from graphlab.recorder.compiled.clean_slate import clean_slate
from graphlab.recorder.torch_internals.compiler import donation_flag_is_per_thread

FLAG = config._config["donated_buffer"]


def model(x, w):
    return torch.sin(x @ w).sum()


def backward(retain_graph):
    weight = torch.ones(3, 3, requires_grad=True)
    loss = torch.compile(model, backend="aot_eager", dynamic=False)(torch.ones(2, 3), weight)
    loss.backward(retain_graph=retain_graph)


def retaining_raises():
    try:
        backward(retain_graph=True)
    except RuntimeError as error:
        assert "donated buffers" in str(error)
        return True
    return False


def on_another_thread(read):
    with ThreadPoolExecutor() as worker:
        return worker.submit(read).result()


def test_what_was_compiled_before_does_not_reach_in():
    with clean_slate():
        backward(retain_graph=False)
        assert retaining_raises()
        with clean_slate():
            assert not retaining_raises()


def test_what_was_compiled_inside_does_not_get_out():
    with clean_slate():
        with clean_slate():
            backward(retain_graph=False)
        assert not retaining_raises()


def test_an_override_is_cleared_on_entry_and_comes_back():
    with clean_slate():
        config.donated_buffer = False
        with clean_slate():
            assert config.donated_buffer is True
        assert config.donated_buffer is False


def test_a_lowered_default_is_raised_on_entry_and_comes_back():
    with clean_slate():
        FLAG.default = False
        with clean_slate():
            assert config.donated_buffer is True
        assert config.donated_buffer is False


def test_lowering_the_default_works_inside_a_patch():
    with clean_slate(), config.patch(donated_buffer=True), clean_slate():
        FLAG.default = False
        backward(retain_graph=False)
        assert not retaining_raises()


def test_no_override_is_left_to_mask_the_default():
    with clean_slate():
        with clean_slate():
            config.donated_buffer = True
        FLAG.default = False
        assert config.donated_buffer is False


def test_every_setting_is_restored_after_an_error():
    def settings():
        return (
            config.donated_buffer,
            FLAG.default,
            config.enable_autograd_cache,
            inductor_config.fx_graph_cache,
            inductor_config.max_autotune,
            dynamo_config.automatic_dynamic_shapes,
        )

    before = settings()
    with pytest.raises(ZeroDivisionError), clean_slate():
        config.donated_buffer = FLAG.default = False
        inductor_config.max_autotune = True
        dynamo_config.automatic_dynamic_shapes = False
        raise ZeroDivisionError
    assert settings() == before


def test_disk_caches_are_bypassed_on_every_thread_and_kept(tmp_path, monkeypatch):
    def caches():
        return config.enable_autograd_cache, inductor_config.fx_graph_cache

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    entry = tmp_path / "fxgraph" / "entry"
    entry.parent.mkdir()
    entry.write_text("compiled earlier")
    with clean_slate():
        assert caches() == on_another_thread(caches) == (False, False)
    assert entry.read_text() == "compiled earlier"


def test_knows_whether_an_assignment_reaches_other_threads():
    with clean_slate():
        config.donated_buffer = False
        assert on_another_thread(lambda: config.donated_buffer) is donation_flag_is_per_thread()
