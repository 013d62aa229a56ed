"""Hashes and random streams named by what they are for, so that no result depends on the order of work."""

import hashlib
import json

import numpy as np
from pydantic_core import to_jsonable_python


def digest(*parts: object) -> str:
    """A short, stable hash of plain values, dataclasses and parameters."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=to_jsonable_python).encode()).hexdigest()[:15]


def seed_of(*parts: object) -> int:
    return int(digest(*parts), 16)


def random_stream(*parts: object) -> np.random.Generator:
    return np.random.default_rng(seed_of(*parts))
