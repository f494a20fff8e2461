"""The model that does not learn."""

NUMBER = 12
