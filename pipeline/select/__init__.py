"""The select stage: which clips each training stage sees."""
