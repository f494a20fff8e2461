"""Where a distributed tensor keeps this process's part."""

from __future__ import annotations

import sys

from torch import Tensor


def local_part(tensor: Tensor) -> Tensor:
    """A DTensor's shard, with no call that could talk to other processes. Any other is whole."""
    sharded = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())
    return getattr(tensor, "_local_tensor", tensor) if isinstance(tensor, sharded) else tensor
