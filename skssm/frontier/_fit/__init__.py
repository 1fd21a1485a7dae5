"""Maximizing the likelihoods of a batch of models."""
