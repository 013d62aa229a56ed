"""Users' own scenes: a short YAML file in, videos out."""

from codrive.pipeline.scenes.scene import Scene, load_scene

__all__ = ["Scene", "load_scene"]
