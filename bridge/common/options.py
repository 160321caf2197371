"""The options that frontends and back ends receive. `bridge.api.options` validates them."""

from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

_EMPTY_MAPPING: Mapping[str, Any] = MappingProxyType({})


class LoadOptions(NamedTuple):
    """The options of `bridge.load`, as a frontend receives them."""

    shapes: Mapping[str, Sequence[int | str | None]] = _EMPTY_MAPPING
    dtypes: Mapping[str, Any] = _EMPTY_MAPPING
    bounds: Mapping[str, int] = _EMPTY_MAPPING
    constants: Mapping[str, Any] = _EMPTY_MAPPING
    signature: str | None = None
    tags: Sequence[str] | None = None  # selects the meta graph of a SavedModel
    params: Path | None = None
    inputs: Sequence[str] | None = None
    outputs: Sequence[str] | None = None
    trace: bool = False  # also output every source tensor, named `node:index`

    def drop_inputs(self, input_names: Container[str]) -> LoadOptions:
        """Return a copy with no shape, dtype or constant for `input_names`."""
        shapes, dtypes, constants = (
            {name: value for name, value in mapping.items() if name not in input_names}
            for mapping in (self.shapes, self.dtypes, self.constants)
        )
        return self._replace(shapes=shapes, dtypes=dtypes, constants=constants)


class TargetOptions(NamedTuple):
    """The options of `bridge.save` and `bridge.compile`, as a back end receives them."""

    device: str = "cpu"  # or "cuda"
    opset: int | None = None  # ONNX
    composites: bool = False  # StableHLO: emit composites as `stablehlo.composite`
    checks: bool = True  # False omits the source model's runtime checks
