"""Converters for MXNet operators. The registry imports each module on demand."""
