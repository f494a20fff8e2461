"""Version counters, views and detach."""

NUMBER = 2
