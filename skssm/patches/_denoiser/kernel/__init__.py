"""The denoiser's loops over patches, in Cython."""
