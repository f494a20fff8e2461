"""The user's lines, frames and variable names."""
