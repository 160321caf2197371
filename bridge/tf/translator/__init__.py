"""Runs converters over the source graph, and models variables, lists, branches and loops."""
