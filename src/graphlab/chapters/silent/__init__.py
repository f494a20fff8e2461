"""Silent wrong gradients."""

NUMBER = 7
