"""When a round of a loop is only noted, and how its notes become records after all."""
