"""Specializing a module for known input dimensions."""

from collections.abc import Mapping

from bridge.common.dims import Dim, Symbol
from bridge.common.ir.graph import Module
from bridge.common.passes.rebuilder import Rebuilder


def specialize_module(module: Module, dims: Mapping[Symbol, Dim]) -> Module:
    """Substitute `dims` and fold the dependent nodes, so that most shapes become static."""
    return Rebuilder(dims).rebuild_module(module)
