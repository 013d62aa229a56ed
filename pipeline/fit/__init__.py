"""The fit stage: the codec, the text encoder and the small depth networks."""
