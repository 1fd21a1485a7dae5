"""The Gaussian scale mixture: its density, and its units."""
