"""Searching, and averaging over, the subsets of the columns."""
