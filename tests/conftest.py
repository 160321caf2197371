"""Invariants that hold in every test."""

import pytest

from bridge.common.errors import InternalError
from bridge.common.ir.verifier import verify_module
from bridge.common.passes.rebuilder import Rebuilder


@pytest.fixture(autouse=True)
def fail_on_internal_error(request, monkeypatch):
    """An InternalError is a BridgeError, so a test that expects a rejection would accept it."""
    errors = []

    def record_error(error, *arguments):
        Exception.__init__(error, *arguments)
        errors.append(error)

    monkeypatch.setattr(InternalError, "__init__", record_error)
    yield
    if errors and not request.node.get_closest_marker("internal_error"):
        raise AssertionError(f"an InternalError was raised: {errors[0]}") from errors[0]


@pytest.fixture(autouse=True)
def verify_after_each_pass(request, monkeypatch):
    if request.node.get_closest_marker("no_verifier"):
        return
    rebuild_module = Rebuilder.rebuild_module

    def rebuild_and_verify(rebuilder, module):
        result = rebuild_module(rebuilder, module)
        verify_module(result)
        return result

    monkeypatch.setattr(Rebuilder, "rebuild_module", rebuild_and_verify)
