"""The adjoint: a flag that does not arrive."""

NUMBER = 9
