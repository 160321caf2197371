"""The translation of a source graph to IR."""
