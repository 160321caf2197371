"""`python -m benchmarks.latency CASE`: seconds for one run on each back end and on OpenVINO."""

import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import openvino

import bridge
from benchmarks.commands import get_model_path, read_load_options

ROUND_COUNT, RUNS_PER_ROUND = 3, 5


def main(case: Path) -> None:
    module = bridge.load(get_model_path(case), **read_load_options(case))
    executables = {
        name: bridge.compile(module, name) for name in ("onnxruntime", "iree", "xla", "numpy")
    }
    baseline = openvino.Core().compile_model(
        get_model_path(case), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    executables["OpenVINO, float32"] = baseline
    inputs = dict(np.load(case / "inputs-0.npz"))
    seconds: dict[str, list[float]] = {name: [] for name in executables}
    for _ in range(ROUND_COUNT):
        for name, execute in executables.items():
            time.sleep(0.5)  # until the last runtime's threads stop spinning
            execute(inputs)
            for _ in range(RUNS_PER_ROUND):
                start = time.perf_counter()
                execute(inputs)
                seconds[name].append(time.perf_counter() - start)
    print(json.dumps({name: statistics.median(times) for name, times in seconds.items()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
