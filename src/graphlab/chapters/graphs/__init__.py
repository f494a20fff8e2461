"""Graphs and saved tensors."""

NUMBER = 1
