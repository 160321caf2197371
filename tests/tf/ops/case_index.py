"""Every single-operator test case, by operator."""

from importlib import import_module

from tests.tf.ops.tables import sampling

_TABLES = "cudnn elementwise fused images layers movement numerics ragged reductions"


def _group_by_operator(*tables):
    cases_by_op = {}
    for table in tables:
        for case in table:
            cases_by_op.setdefault(case.op, []).append(case)
    return cases_by_op


CASES = _group_by_operator(
    *(import_module(f"tests.tf.ops.tables.{name}").CASES for name in _TABLES.split())
)
RANDOM_CASES = _group_by_operator(sampling.CASES, sampling.CROPS)
