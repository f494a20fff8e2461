"""Plain data: events, the state at any step, and the file format. No torch."""
