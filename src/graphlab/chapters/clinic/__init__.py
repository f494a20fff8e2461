"""The clinic."""

NUMBER = 10
