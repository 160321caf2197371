"""Translation of a source graph to IR, with inference of the input shapes."""
