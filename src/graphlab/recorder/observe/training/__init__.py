"""Observing what training does with gradients, in every round, and telling it in light events."""
