"""A software rasteriser in C. Without a GPU it draws small pictures five times as fast as OpenGL does."""
