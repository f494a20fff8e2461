"""Measuring what the steps of a program took: one record of a run, and one judge of two runs."""
