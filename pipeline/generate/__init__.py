"""Videos for held-out cases, from the trained model or from other generators."""
