"""The sample, the parameters and the likelihood."""
