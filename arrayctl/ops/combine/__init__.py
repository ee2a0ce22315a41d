"""Combines several datasets, the members, into one: side by side, appended, or as one row each."""
