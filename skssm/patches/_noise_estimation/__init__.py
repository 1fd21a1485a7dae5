"""Estimating the noise of an image from the image, or from a sample of the noise."""
