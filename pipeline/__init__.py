"""Everything between raw data and the report. docs/architecture.md draws the layers."""
