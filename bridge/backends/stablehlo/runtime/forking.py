"""Runtime objects in a forked child, which inherits them without their threads."""

import ctypes

SPAWN_HINT = 'Start the process with the "spawn" or "forkserver" method of multiprocessing.'


def leak_object(runtime_object: object) -> None:
    """Never run the destructor of `runtime_object`: it would wait for the parent's threads."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(runtime_object))
