"""The fit stage: the codec, the depth network and the text encoder."""
