"""The cases stage: which multi-vehicle clips make up the benchmark (section 4.1)."""
