"""A student's course folder: its home page, its progress file, and its kernels.

The Jupyter server imports this package, so nothing in it may import torch.
"""
