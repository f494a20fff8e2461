"""The public `record`, `show`, `load` and `Trace`, which join the recorder, rules and views."""
