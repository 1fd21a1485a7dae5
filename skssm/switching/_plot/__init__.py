"""Displays of a fitted switching model. matplotlib is imported on use."""
