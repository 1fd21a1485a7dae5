"""Models of an image's noise, and their estimation."""
