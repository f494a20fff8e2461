"""Where a NaN is born."""

NUMBER = 11
