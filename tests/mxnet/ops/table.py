"""Declares differential test cases. Importing this module collects those in `tables/`."""

import dataclasses
import importlib
from pathlib import Path

import numpy as np

CASES = {}  # by operator
_generator = np.random.default_rng(0)


@dataclasses.dataclass
class Operand:
    array: np.ndarray
    role: str = "input"  # or "static", an input without dynamic dimensions; or "weight"


@dataclasses.dataclass(eq=False)
class Case:
    op: str
    operands: list
    attributes: dict
    np_shape: bool
    fails: bool
    tolerance: float
    symbolic: bool
    random: bool

    @property
    def named_operands(self):
        return {f"x{index}": operand for index, operand in enumerate(self.operands)}

    def __str__(self):
        operands = [f"{o.array.dtype}{list(o.array.shape)}" for o in self.operands]
        attributes = [f"{name}={text}" for name, text in self.attributes.items()]
        return f"{self.op}({', '.join(operands + attributes)}){' np_shape' * self.np_shape}"


def add_case(
    op,
    /,
    *operands,
    np_shape=None,
    fails=False,
    tolerance=1e-5,
    symbolic=True,
    random=False,
    **attributes,
):
    """Add a case. Attributes are written to the symbol as their `str`.

    `np_shape` defaults to true for NumPy-mode operators. With `fails`, both MXNet and the converted
    model must reject the case. With `random`, only the dtypes, shapes and distributions of the
    results are compared.
    """
    np_shape = op.startswith("_np") if np_shape is None else np_shape
    operands = [o if isinstance(o, Operand) else Operand(_to_array(o)) for o in operands]
    strings = {name: str(value) for name, value in attributes.items()}
    case = Case(op, operands, strings, np_shape, fails, tolerance, symbolic, random)
    CASES.setdefault(op, []).append(case)


def _to_array(data):
    return np.asarray(data, None if isinstance(data, np.ndarray | np.generic) else "float32")


def as_weight(data):
    return Operand(_to_array(data), "weight")


def as_static(data):
    return Operand(_to_array(data), "static")


def sample_normal(*shape, dtype="float32"):
    return np.asarray(_generator.standard_normal(shape), dtype)


def sample_uniform(low, high, *shape, dtype="float32"):
    return np.asarray(_generator.uniform(low, high, shape), dtype)


def sample_integers(low, high, *shape, dtype="int32"):
    """Sample from [low, high)."""
    return np.asarray(_generator.integers(low, high, shape), dtype)


def sample_weight(*shape, dtype="float32"):
    return as_weight(sample_normal(*shape, dtype=dtype))


for _path in sorted(Path(__file__).with_name("tables").glob("*.py")):
    _generator = np.random.default_rng(list(_path.stem.encode()))  # keeps the tables independent
    importlib.import_module(f"tests.mxnet.ops.tables.{_path.stem}")
