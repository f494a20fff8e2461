"""`%graphlab show --torchviz`: the picture that students meet elsewhere."""

from __future__ import annotations

from typing import Any

import torch

from graphlab.api.traces import require_tensor
from graphlab.errors import GraphlabError
from graphlab.view.graphviz_layout import dot_to_svg


def torchviz_svg(tensor: Any, label: str, namespace: dict[str, Any]) -> str:
    from torchviz import make_dot

    require_tensor(tensor)
    public = {name: value for name, value in namespace.items() if not name.startswith("_")}
    names = {name: value for name, value in public.items() if isinstance(value, torch.Tensor)}
    for name, value in public.items():
        if isinstance(value, torch.nn.Module):
            names.update(value.named_parameters(prefix=name))
    names.pop(label, None)
    names[label] = tensor  # of several names for one tensor, torchviz takes the last
    try:
        # Not `show_saved`: it raises on a stale or freed graph, and reruns checkpointed code.
        return dot_to_svg(make_dot(tensor, params=names).source)
    except RecursionError:
        raise GraphlabError("This graph is too deep for torchviz; leave out --torchviz.") from None
