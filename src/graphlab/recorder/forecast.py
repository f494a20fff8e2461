"""Telling from a live graph whether its backward would raise."""

from __future__ import annotations

from graphlab.recorder.compiled import regions
from graphlab.recorder.source.sites import Sites
from graphlab.recorder.torch_internals import autograd, compiler
from graphlab.trace.graph import Node


def forecast(sites: Sites, nodes: list[Node], live: dict[Node, object]) -> tuple[bool | None, str]:
    """What `backward(retain_graph=True)` would do from this thread."""
    raises = "backward(retain_graph=True) will raise: "
    if not nodes:
        return True, raises + "this tensor has no graph."
    unknown = None
    for node in reversed(nodes):
        for saved in node.saved:
            if node.freed:
                return True, raises + "an earlier backward has freed this graph."
            if saved.change and not saved.change.silent:
                return True, raises + f"{saved.label or 'a saved tensor'} was changed in place."
        if node.opaque:
            unknown = f"torch does not show what {node.kind} saved"
        function = compiler.function_of(live[node]) if autograd.is_custom(live.get(node)) else None
        if function and compiler.is_compiled_backward(function):
            return True, raises + "a compiled backward cannot be differentiated again."
        if function and node.region:
            regions.compiled_graph(function, sites).update(function)
            if node.region.compiled and node.region.refuses_retain and compiler.donation_flag():
                how = "with donated buffers" if node.region.donates else "while the flag was off"
                return True, raises + f"a compiled region's backward was compiled {how}."
            if node.region.refuses_retain is None and node.region.unavailable:
                unknown = f"this torch does not show {node.region.unavailable[0]}"
    if unknown:
        return None, f"Nothing seen makes backward(retain_graph=True) raise, but {unknown}."
    compiled = [node.region for node in nodes if node.region]
    if not compiled:
        return False, f"The graph behind {nodes[-1].name or 'this tensor'} is ready for backward."
    sentence = "backward(retain_graph=True) will not raise."
    if any(region.donates for region in compiled):
        sentence += (
            " But the flag is off over a backward compiled with donation:"
            " under Inductor a second backward can be silently wrong."
        )
    elif any(region.compiled is None for region in compiled):
        sentence += (
            " The compiled backward does not exist yet; retaining builds it with no donation."
        )
    return False, sentence
