"""See why PyTorch autograd failed, which line did it, and whether a fix is right."""
