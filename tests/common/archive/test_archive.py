import json
from pathlib import Path

import numpy as np
import pytest

import bridge
from bridge import ops
from bridge.common.archive.header import HEADER, VERSION
from bridge.common.archive.validation import get_attribute_annotations
from bridge.common.ir.graph import Metadata
from bridge.common.ir.op import OPS
from tests.common.passes.random_graphs import generate_random_module
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module, run_module, sample_normal

TEST_DIRECTORY = Path(__file__).parent
TABLE = np.arange(200, dtype="float32").reshape(50, 4) / 100


def build_sample(ids):
    """Weights, bounds, a composite, a loop and a data-dependent dimension."""
    rows = ops.softmax(ops.gather(ops.constant(TABLE), ids, indexing="strict"), axis=-1)
    (total,) = ops.loop(
        lambda i, total: ops.LoopBodyResult([total + ops.gather(rows, i)]),
        [ops.full((4,), 0, rows.dtype)],
        count=ids.shape[0],
    )
    return total, ops.compress(ids, ids > 5, 0)


@pytest.fixture
def stored_path(tmp_path):
    bridge.save(build_module(build_sample, bounds={"n": 8}, ids="int64[n]"), tmp_path / "m.bridge")
    return tmp_path / "m.bridge"


def assert_matches_sample(module):
    ids = np.array([3, 49, 7])
    total, large_ids = run_module(module, ids=ids)
    weights = np.exp(TABLE[ids])
    expected = (weights / weights.sum(1, keepdims=True)).sum(0)
    assert_outputs_close(total, expected, rtol=1e-5, atol=0)
    assert large_ids.tolist() == [49, 7]
    for invalid_ids, cause in (([50], "out of range"), ([0] * 9, "at most 8")):
        with pytest.raises(bridge.BridgeError, match=cause):
            run_module(module, ids=np.array(invalid_ids))


def test_version_1_file_opens():
    assert_matches_sample(bridge.load(TEST_DIRECTORY / "version-1.bridge"))


def test_version_1_ops_keep_their_attributes():
    """A stored file names these, so changing one needs a new version and a migration."""
    released = json.loads((TEST_DIRECTORY / "version-1-operations.json").read_text())
    assert {name: sorted(get_attribute_annotations(OPS[name])) for name in released} == released


def test_output_is_deterministic(stored_path, tmp_path):
    assert_matches_sample(bridge.load(stored_path))
    bridge.save(
        build_module(build_sample, bounds={"n": 8}, ids="int64[n]"), tmp_path / "second.bridge"
    )
    assert stored_path.read_bytes() == (tmp_path / "second.bridge").read_bytes()


def test_options_apply_to_a_stored_module(stored_path):
    module = bridge.load(stored_path, shapes={"ids": [2]}, outputs=["out1"])
    assert_outputs_close(run_module(module, ids=np.array([1, 6])), np.array([6]))
    with pytest.raises(bridge.BridgeError, match="outside its bounds"):
        bridge.load(stored_path, shapes={"ids": [9]})


def test_weights_load_lazily_and_are_checked_before_use(stored_path, tmp_path):
    data = bytearray(stored_path.read_bytes())
    data[200] ^= 1
    stored_path.write_bytes(data)
    module = bridge.load(stored_path)
    with pytest.raises(bridge.BridgeError, match="checksum"):
        bridge.compile(module)
    with pytest.raises(bridge.BridgeError, match="checksum"):
        bridge.save(module, tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-5], "truncated"),
        (lambda data: data[: HEADER.size - 3], "truncated"),
        (lambda data: data[:-5] + b"x" + data[-4:], "checksum"),
        (lambda data: data[:8] + bytes([VERSION + 1]) + data[9:], "Upgrade"),
    ],
    ids=["end_missing", "header_missing", "byte_changed", "newer_version"],
)
def test_damaged_file_is_rejected_with_its_cause(stored_path, damage, cause):
    stored_path.write_bytes(damage(stored_path.read_bytes()))
    with pytest.raises(bridge.BridgeError, match=cause):
        bridge.load(stored_path)


def test_non_json_attributes_round_trip(tmp_path):
    module = build_module(lambda x: ops.attention(x, x, x, x > 0, scale=0.5), x="float32[n, n]")
    bridge.save(module, tmp_path / "m.bridge")
    assert_outputs_close(
        run_module(bridge.load(tmp_path / "m.bridge"), x=sample_normal(3, 3)),
        run_module(module, x=sample_normal(3, 3)),
        rtol=0,
        atol=0,
    )


@pytest.mark.parametrize("suffix", [".bridge", ".onnx"])
@pytest.mark.parametrize("seed", range(25))
def test_random_graphs_round_trip(tmp_path, seed, suffix):
    module, feeds = generate_random_module(seed)
    bridge.save(module, tmp_path / f"m{suffix}")
    reloaded = bridge.compile(bridge.load(tmp_path / f"m{suffix}"))
    for feed in feeds:
        assert_outputs_close(reloaded(feed), bridge.compile(module)(feed), rtol=1e-4, atol=1e-4)


def test_metadata_and_assumed_dims_are_stored(tmp_path):
    metadata = Metadata((("labels", "a,b"),), "Doc.", model_version=7, output_order=("out0",) * 2)
    module = build_module(lambda x, y: x + y, x="float32[n]", y="float32[n]")
    bridge.save(module._replace(metadata=metadata, assumed_dims={"n"}), tmp_path / "m.bridge")
    loaded = bridge.load(tmp_path / "m.bridge", shapes={"x": ["rows"], "y": ["rows"]})
    assert (loaded.metadata, loaded.assumed_dims) == (metadata, {"rows"})
