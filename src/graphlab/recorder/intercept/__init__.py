"""Getting between a program and torch: the function mode, and the patches."""
