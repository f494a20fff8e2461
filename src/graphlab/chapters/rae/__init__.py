"""RAE: donated buffers."""

NUMBER = 8
