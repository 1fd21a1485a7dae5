"""Fitting the mixture by EM."""
