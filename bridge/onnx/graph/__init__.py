"""The source graph: validated, pruned to the requested outputs and topologically sorted."""
