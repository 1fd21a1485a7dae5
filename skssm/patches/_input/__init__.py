"""Checks of what users pass: images, rows and settings."""
