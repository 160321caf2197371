"""Runs in MXNet's interpreter: evaluates every case in a directory, and lists the operators.

Usage: python oracle.py DIRECTORY START_INDEX

Results are appended one by one, so that a run can resume after a case that crashes MXNet.
"""

import ctypes
import json
import os
import pickle
import sys
from pathlib import Path

os.environ.update(MXNET_SUBGRAPH_BACKEND="NONE", MXNET_ENGINE_TYPE="NaiveEngine")
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import mxnet as mx
import numpy as np
from mxnet.base import _LIB, c_str, check_call

# The executor returns empty results for these, so they are invoked imperatively.
DATA_DEPENDENT_OPS = ("_npi_bincount", "_npi_delete", "_npi_unique", "_npx_nonzero")


def get_op_handle(name):
    handle = ctypes.c_void_p()
    check_call(_LIB.NNGetOpHandle(c_str(name), ctypes.byref(handle)))
    return handle


def get_signature(name):
    """Return the canonical name of operator `name`, and the types of its arguments."""
    canonical_name, count = ctypes.c_char_p(), ctypes.c_uint()
    names, types, descriptions = (ctypes.POINTER(ctypes.c_char_p)() for _ in range(3))
    unused = [ctypes.c_char_p() for _ in range(3)]
    results = (canonical_name, unused[0], count, names, types, descriptions, *unused[1:])
    check_call(_LIB.MXSymbolGetAtomicSymbolInfo(get_op_handle(name), *map(ctypes.byref, results)))
    arguments = {names[i].decode(): types[i].decode() for i in range(count.value)}
    return {"name": canonical_name.value.decode(), "arguments": arguments}


def evaluate_case(case, prefix):
    arrays = {}
    for name, (dtype, shape, data) in case["arrays"].items():
        arrays[name] = mx.nd.array(np.frombuffer(data, dtype).reshape(shape), dtype=dtype)
    attributes = dict(case["attributes"])
    if "num_args" in get_signature(case["op"])["arguments"]:
        attributes.setdefault("num_args", str(len(arrays)))
    handle, keys_and_values = (
        get_op_handle(case["op"]).value,
        (list(attributes), list(attributes.values())),
    )
    variables = [mx.sym.var(name) for name in arrays]
    symbol = mx.sym._internal._symbol_creator(
        handle, variables, {}, *keys_and_values, "op", False, False
    )
    symbol.save(f"{prefix}-symbol.json", remove_amp_cast=False)
    states = {name: arrays.pop(name) for name in symbol.list_auxiliary_states()}
    stored = {f"aux:{name}": array for name, array in states.items() if name in case["weights"]}
    stored |= {f"arg:{name}": array for name, array in arrays.items() if name in case["weights"]}
    if stored:
        mx.nd.save(f"{prefix}-0000.params", stored)
    if case["op"] in DATA_DEPENDENT_OPS:
        outputs = mx.nd._internal._imperative_invoke(
            handle, list(arrays.values()), *keys_and_values, None, False, False
        )
    else:
        outputs = symbol.bind(mx.cpu(), arrays, grad_req="null", aux_states=states).forward()
    results = [array.asnumpy() for array in (outputs if isinstance(outputs, list) else [outputs])]
    return {
        name: (array.dtype.name, array.shape, array.tobytes())
        for name, array in zip(symbol.list_outputs(), results)
    }


def main(directory, start):
    operators = {name: get_signature(name) for name in mx.operator.get_all_registered_operators()}
    (directory / "operators.json").write_text(json.dumps(operators))
    cases = pickle.loads((directory / "cases.pickle").read_bytes())
    with open(directory / "results.pickle", "ab", buffering=0) as result_file:
        for index, case in list(enumerate(cases))[start:]:
            (directory / str(index)).mkdir()
            try:
                with mx.np_shape(case["np_shape"]):
                    result = evaluate_case(case, directory / str(index) / "model")
            except Exception as error:
                result = f"{type(error).__name__}: {str(error)[-600:]}"
            result_file.write(pickle.dumps((index, result), protocol=4))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
