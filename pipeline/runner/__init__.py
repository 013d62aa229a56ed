"""Running work: stages, their units, where results are kept, and on which machines."""
