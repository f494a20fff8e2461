"""Watching `torch.compile` from the outside."""
