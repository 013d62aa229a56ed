"""The built-in simulator."""

# Raise it when the same scenario gives other pixels. Unlike the stage's content version, it leaves CARLA's clips valid.
RENDERER_VERSION = 1
