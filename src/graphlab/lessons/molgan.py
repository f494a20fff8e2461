"""What the notebook imports from its lesson."""

from graphlab.chapters.molgan.lesson import reward

__all__ = ["reward"]
