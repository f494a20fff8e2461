"""The course's chapters, a folder each. `teaching.course` finds them, so there is no list."""
