"""Rank inference tries wrong ranks, so converters must reject them with an ordinary error."""

import pytest

import bridge
from bridge.common.errors import InternalError
from bridge.common.options import LoadOptions
from bridge.mxnet.importer import load_module
from bridge.mxnet.registry import registry
from tests.mxnet.model_writer import build_symbol, write_model
from tests.mxnet.ops.table import CASES


@pytest.mark.parametrize("op", sorted(CASES))
def test_wrong_rank_is_no_internal_error(tmp_path, op):
    case = CASES[op][0]
    arrays = {name: operand.array for name, operand in case.named_operands.items()}
    document = build_symbol(("result", op, " ".join(arrays), case.attributes))
    document["attrs"]["is_np_shape"] = ["int", 1]  # allows rank 0
    path = write_model(tmp_path, document)
    dtypes = {name: array.dtype for name, array in arrays.items()}
    valid_shapes = {name: array.shape for name, array in arrays.items()}
    for name in arrays:
        for rank in (0, 1, 2, 3, 7):
            shapes = valid_shapes | {name: [None] * rank}
            try:
                load_module(path, LoadOptions(shapes=shapes, dtypes=dtypes))
            except bridge.BridgeError as error:
                assert not isinstance(error, InternalError), shapes


@pytest.mark.internal_error
@pytest.mark.parametrize(
    "attributes, options",
    [({}, {}), ({"__shape__": (2, 3)}, {}), ({"__shape__": (2,)}, {"inputs": ["y_output"]})],
    ids=["rank search", "training shape", "subgraph boundary"],
)
def test_internal_error_ends_the_inference(tmp_path, monkeypatch, attributes, options):
    calls = []

    def convert_faulty(x):
        calls.append(x)
        raise IndexError("a fault in the converter")

    monkeypatch.setattr(registry.find("abs"), "_call", convert_faulty)
    path = write_model(
        tmp_path, build_symbol(("y", "abs", "data"), ("z", "exp", "y"), data=attributes)
    )
    with pytest.raises(InternalError):
        bridge.load(path, **options)
    assert len(calls) == 1
