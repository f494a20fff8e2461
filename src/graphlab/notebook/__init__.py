"""What runs inside a notebook: the magics and the lessons' toggles."""
