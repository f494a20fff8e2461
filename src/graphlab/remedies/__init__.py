"""Choosing the remedies for a fault from what was recorded. The rules ask for them. No torch."""
