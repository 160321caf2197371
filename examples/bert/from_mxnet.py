"""GluonNLP's BERT-base, with seeded weights, from MXNet's files to each installed back end.

MXNet only writes the files and computes the expected outputs. It runs in the environment that
`make zoo` sets up, or in the interpreter named by MXNET_PYTHON.
"""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from targets import compare_targets, parse_backends

import bridge

ROOT = Path(__file__).resolve().parents[2]
SHAPES = {"data0": ["batch", "seq"], "data1": ["batch", "seq"], "data2": ["batch"]}

backends = parse_backends(__doc__)
python = os.environ.get("MXNET_PYTHON", ROOT / ".venv-mxnet/bin/python")
with TemporaryDirectory() as output_directory:
    subprocess.run([python, ROOT / "tools/zoo/bert_base_mxnet.py", output_directory], check=True)
    case_directory = Path(output_directory, "mxnet-bert-base")
    inputs, expected = (
        dict(np.load(case_directory / f"{kind}-0.npz")) for kind in ("inputs", "expected")
    )
    module = bridge.load(case_directory / "model-symbol.json", shapes=SHAPES)
    compare_targets(module, inputs, expected, backends)
