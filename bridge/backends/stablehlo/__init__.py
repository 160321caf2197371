"""Lowering of the IR to StableHLO, and the XLA and IREE runtimes."""
