"""One module for each framework, with a `DIALECT` and an `export_model` function.

`export_model(program, directory)` writes the model file. It returns the `model` and `load` entries
of case.json, and a function that runs the model in the framework. That function raises
`SourceRejectionError` for invalid inputs.
"""


class SourceRejectionError(Exception):
    """The framework rejected the inputs with a data or shape error."""


class UndefinedResultError(Exception):
    """The framework failed for a reason other than the validity of the inputs."""
