"""Where a fit begins: labellings of the rows, and the parameters they suggest."""
