"""Scripts that run a model in its source framework. They need only it, NumPy and Python 3.8."""
