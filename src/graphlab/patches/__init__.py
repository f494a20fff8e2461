"""Remedies made into edits of the user's source, and the search for those that hold."""
