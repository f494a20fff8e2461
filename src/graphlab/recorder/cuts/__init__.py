"""Where a graph was cut, and which tensors came from each cut."""
