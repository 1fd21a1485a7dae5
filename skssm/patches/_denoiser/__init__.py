"""Removing noise whose model is known."""
