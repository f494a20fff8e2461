"""`%graphlab show --torchviz`: the picture that students meet elsewhere."""

from __future__ import annotations

import re
from typing import Any

import torch

from graphlab.api.traces import require_tensor
from graphlab.errors import GraphlabError
from graphlab.trace.credentials import masked
from graphlab.view.graphviz_layout import dot_to_svg
from graphlab.view.images import svg_image

_WIDE = 1200  # points; a notebook's page scales a wider picture down too far to be read
_SCALED = (
    "<p>This graph is scaled down to fit. Leave out <code>--torchviz</code> to get the explorer,"
    " which folds, zooms and searches.</p>"
)


def torchviz_output(tensor: Any, label: str, namespace: dict[str, Any]) -> dict[str, str]:
    label = masked(label)
    svg = _torchviz_svg(tensor, label, namespace)
    description = f"The graph behind {label}, as torchviz draws it"
    width = int(re.findall(r'width="(\d+)pt"', svg)[0])
    html = _SCALED * (width > _WIDE) + svg_image(svg, description)
    return {"text/html": html, "image/svg+xml": svg, "text/plain": description}


def _torchviz_svg(tensor: Any, label: str, namespace: dict[str, Any]) -> str:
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
