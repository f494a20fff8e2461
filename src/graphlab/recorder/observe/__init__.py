"""A file for each thing that a program does: operations, writes, backwards, steps, errors."""
