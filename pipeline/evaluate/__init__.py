"""The benchmark: choosing its cases, and scoring videos of them."""
