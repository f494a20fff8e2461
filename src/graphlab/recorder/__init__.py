"""Watches a program. The only code that touches the private API of torch."""
