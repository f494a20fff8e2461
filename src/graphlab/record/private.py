"""The private names of torch that recording relies on, apart from `_version` and `_base`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeVar

import torch

AutogradNode = Any  # torch's nodes share no base class
_Function = TypeVar("_Function", bound=Callable[..., Any])
_C: Any = torch._C

# Function modes
functions_disabled = _C.DisableTorchFunction
push_mode = _C._push_on_torch_function_stack
pop_mode = _C._pop_torch_function_stack
mode_count = _C._len_torch_function_stack
mode_at = _C._get_function_stack_at
set_grad_enabled = _C._set_grad_enabled

# The engine
ENGINE_ENTRY = "_engine_run_backward"  # in torch.autograd
AccumulateGrad = _C._functions.AccumulateGrad
next_sequence = _C._autograd._get_sequence_nr
running_node = _C._current_autograd_node
in_transform = _C._are_functorch_transforms_active
_top_hooks = _C._autograd._top_saved_tensors_default_hooks

# Custom functions. From torch 2.16 `Function.apply` is the C method itself.
C_APPLY = vars(_C._FunctionBase)["apply"]
APPLY_OWNER = (
    torch.autograd.Function
    if vars(torch.autograd.Function)["apply"] is C_APPLY
    else torch.autograd.function._SingleLevelFunction
)
MODULE_CALL: CodeType = torch.nn.Module._wrapped_call_impl.__code__
OPTIMIZER_STEP: CodeType = next(
    constant
    for constant in torch.optim.Optimizer.profile_hook_step.__code__.co_consts
    if isinstance(constant, CodeType)
)
COMPILE_SWITCH = "_maybe_set_eval_frame"  # in torch._dynamo.eval_frame
COMPILE_WRAPPER = "compile_wrapper"  # the function that calls it on entry and on exit

# Before torch 2.10 a saved tensor can be read only by unpacking it.
SHOWS_RAW_SAVED = hasattr(_C._autograd.SavedTensor, "data")
_RAW = "_raw_saved_"


class Packed:
    """What saved-tensor hooks keep in place of a tensor: a tensor again, or something opaque."""

    def __init__(self, contents: object) -> None:
        parts = contents if type(contents) is tuple else (contents,)
        self.tensor = next((part for part in parts if isinstance(part, torch.Tensor)), None)


def engine_call(frame: FrameType) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The outputs, arguments and options of the engine call that `frame` made."""
    variables = frame.f_locals
    return variables["t_outputs"], variables["args"], variables["kwargs"]


def saved_hooks_active() -> bool:
    return _top_hooks(False) is not None


def sequence_of(node: AutogradNode) -> int:
    return node._sequence_nr()


def output_of(node: AutogradNode) -> Any:
    """The shape and dtype of a node's first output, or None."""
    outputs = node._input_metadata
    return outputs[0] if outputs and not outputs[0].is_nested_tensor else None


def unwrapped(node: AutogradNode) -> AutogradNode:
    """The node that a CopySlices hides, where torch shows it (2.16 and later)."""
    return getattr(node, "_wrapped_node", None) or node


def saved_slots(node_type: type) -> tuple[tuple[str, str], ...]:
    """The names under which a type of node saves tensors, each with its raw attribute."""
    return tuple((name[len(_RAW) :], name) for name in dir(node_type) if name.startswith(_RAW))


def peek(node: AutogradNode, slot: str, raw_name: str, maybe_packed: bool) -> Any:
    """What a slot holds (a tensor, a `Packed`, None, or a tuple of them), with no side effect.

    Raises RuntimeError on some freed slots and, before torch 2.10, on stale ones.
    """
    if not SHOWS_RAW_SAVED:
        return _unpack_without_hooks(node, slot) if maybe_packed else _unpack(node, slot)
    raw = getattr(node, raw_name)
    if type(raw) is tuple:
        return tuple(_contents(item) for item in raw)
    return _contents(raw) if maybe_packed else raw.data


def unpack_error(node: AutogradNode, slot: str, raw_name: str) -> str | None:
    """The message that backward would raise on this slot: it is stale or freed."""
    try:
        contents = peek(node, slot, raw_name, maybe_packed=True)
        parts = contents if type(contents) is tuple else (contents,)
        if not any(type(part) is Packed for part in parts):
            _unpack(node, slot)
    except RuntimeError as error:
        return str(error)
    return None


def batch_norm_trains(node: AutogradNode) -> bool:
    return getattr(node, "_saved_training", True)


def _contents(raw: Any) -> Any:
    if raw is None:
        return None
    return raw.data if raw.unpack_hook is None else Packed(raw.data)


def _unpack(node: AutogradNode, slot: str) -> Any:
    return node.saved_tensors if slot == "tensors" and is_custom(node) else _saved(node, slot)


def _saved(node: AutogradNode, slot: str) -> Any:
    return getattr(node, f"_saved_{slot}")


class _HookCalled(Exception):
    pass


def _unpack_without_hooks(node: AutogradNode, slot: str) -> Any:
    """An unpack hook may rerun a checkpointed forward, so stop one before its first line."""

    def stop_hook(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and frame.f_globals is not globals():
            raise _HookCalled

    if sys.getprofile() is not None:
        return Packed(None)
    sys.setprofile(stop_hook)
    try:
        return _unpack(node, slot)
    except _HookCalled:
        return Packed(None)
    finally:
        sys.setprofile(None)


def is_custom(node: object) -> bool:
    return isinstance(node, torch.autograd.function.BackwardCFunction)


def is_checkpoint_call(frame: FrameType) -> bool:
    in_module = frame.f_globals.get("__name__") == "torch.utils.checkpoint"
    return in_module and frame.f_code.co_name in ("checkpoint", "_checkpoint_impl")


def has_step_hooks(optimizer: Any) -> bool:
    module = sys.modules["torch.optim.optimizer"]
    return bool(
        optimizer._optimizer_step_pre_hooks
        or optimizer._optimizer_step_post_hooks
        or module._global_optimizer_pre_hooks
        or module._global_optimizer_post_hooks
    )


def members(module: torch.nn.Module) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """A module's children, parameters and buffers, read without running any of its code."""
    state = vars(module)
    return state.get("_modules", {}), state.get("_parameters", {}), state.get("_buffers", {})


# torch.compile


def compiler_frontend() -> Any:
    import torch._dynamo.eval_frame

    return torch._dynamo.eval_frame


def tracing() -> bool:
    """Whether the compiler is running code to trace it."""
    return torch._guards.TracingContext.try_get() is not None


def never_compile(function: _Function, *, nor_callees: bool = False) -> _Function:
    """Keep Dynamo off a function that may be called from inside a compiled one."""
    frames = _C._dynamo.eval_frame
    skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
    strategy = frames._FrameExecStrategy(skip, skip if nor_callees else default)
    frames.set_code_exec_strategy(function.__code__, strategy)
    return function


def graphs_compiled() -> int:
    from torch._dynamo.utils import counters

    return counters["aot_autograd"]["total"] if "aot_autograd" in counters else 0


def donation_flag() -> bool:
    """`donated_buffer`, as this thread sees it."""
    import torch._functorch.config

    return bool(torch._functorch.config.donated_buffer)


def is_compiled_graph(function: type) -> bool:
    return function.__name__ == "CompiledFunction" and function.__module__.startswith("torch.")


def is_compiled_backward(function: type) -> bool:
    """Whether a Function stands for a compiled backward that ran with `create_graph`."""
    return function.__name__ == "CompiledFunctionBackward"


def function_of(node: AutogradNode) -> type:
    return node._forward_cls


# Each reader below raises AttributeError on a torch that lacks its detail.


def backward_is_compiled(function: Any) -> bool:
    return function.compiled_bw is not None


def donated_positions(function: Any) -> list[int] | None:
    """Positions among the saved tensors. None is what a compile with the flag off leaves."""
    indices = function.metadata.bw_donated_idxs
    return indices and [index - function.num_symints_saved_for_bw for index in indices]


def has_dynamic_shapes(function: Any) -> bool:
    return function.num_symints_saved_for_bw > 0


def came_from_cache(function: Any) -> bool:
    return hasattr(function._lazy_backward_info, "bw_module_fn")


def saved_descriptions(function: Any) -> list[tuple[str, str]]:
    """The name and the stack trace of each saved tensor. The cache erases the traces."""
    info = function._lazy_backward_info
    module = info.bw_module_fn() if came_from_cache(function) else info.bw_module
    inputs = [node for node in module.graph.nodes if node.op == "placeholder"]
    saved = inputs[function.num_symints_saved_for_bw :]
    return [(node.name, node.meta.get("stack_trace") or "") for node in saved]
