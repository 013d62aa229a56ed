"""The painter stage: the network that finishes the decoded video is fitted on the denoiser's own samples."""
