"""The models: their parameters, filters and smoothers."""
