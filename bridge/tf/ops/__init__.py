"""The converters. The registry imports each module on demand."""
