"""The converters. The registry imports each module when a model first needs it."""
