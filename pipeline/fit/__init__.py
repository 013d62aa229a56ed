"""Fitting the small parts around the denoiser: the codec, the depth networks and the painter."""
