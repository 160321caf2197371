"""The source graph: pruning, tensor names, and the classification of variables."""
