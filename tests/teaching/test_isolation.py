"""What one answer does to the process reaches neither the caller nor the next answer."""

import warnings

import pytest
import torch
from exercise_support import check, last_line

from graphlab import exercises

SOLUTION = exercises.get("detached_preview").solution_source


def state():
    weight = torch.nn.Linear(2, 2).weight
    result = (weight @ weight).exp()
    return {
        "result": (result.dtype, result.device, result.requires_grad, str(torch.tensor(1 / 3))),
        "hooks": torch._C._autograd._top_saved_tensors_default_hooks(False),
        "anomaly": torch.is_anomaly_enabled(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "precision": torch.get_float32_matmul_precision(),
        "threads": torch.get_num_threads(),
        "flags": (torch._functorch.config.donated_buffer, torch.backends.cudnn.benchmark),
        "stance": torch._dynamo.eval_frame._stance.stance,
        "modes": torch._C._len_torch_function_stack(),
        "autocast": (torch.autocast_increment_nesting(), torch.autocast_decrement_nesting()),
        "filters": list(warnings.filters),
    }


@pytest.mark.parametrize(
    "statement",
    [
        "torch.set_grad_enabled(False)",
        "torch.set_default_dtype(torch.float16)",
        "torch.set_default_device('meta')",
        "torch.autograd.set_detect_anomaly(True)",
        "torch.use_deterministic_algorithms(True)",
        "torch.set_float32_matmul_precision('medium')",
        "torch.set_num_threads(2)",
        "torch.set_printoptions(precision=1)",
        "torch.backends.cudnn.benchmark = True",
        "torch.autocast('cpu').__enter__()",
        "torch._functorch.config.donated_buffer = False",
        "torch.compiler.set_stance('force_eager')",
        "torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone).__enter__()",
        "torch.nn.modules.module.register_module_forward_hook(lambda *all: 2 * all[-1])",
        "import warnings; warnings.simplefilter('ignore')",
        "import sys; sys.exit(3)",
        "torch.inference_mode().__enter__()",
        "torch.device('meta').__enter__()",
        "model.to('meta')",
    ],
)
def test_nothing_is_left_behind(statement):
    before = state()
    check("detached_preview", last_line(SOLUTION, statement))
    assert state() == before
    assert check("detached_preview", SOLUTION)


def test_ctrl_c_still_stops_the_check():
    before = state()
    with pytest.raises(KeyboardInterrupt):
        check("detached_preview", last_line(SOLUTION, "raise KeyboardInterrupt"))
    assert state() == before
