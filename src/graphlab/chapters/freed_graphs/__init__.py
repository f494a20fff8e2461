"""retain_graph and freed graphs."""

NUMBER = 3
