"""The encode stage: latents and text embeddings, computed once."""
