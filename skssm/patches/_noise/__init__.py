"""Models of an image's noise, as the denoiser uses them."""
