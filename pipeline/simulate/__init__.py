"""The simulate stage: plans interactions on a lane graph and films them."""
