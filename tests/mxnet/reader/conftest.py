import pytest

from tests.mxnet.model_writer import build_symbol, make_dense_node, write_model
from tests.mxnet.reader.loading import MATRIX


@pytest.fixture
def symbol(tmp_path):
    return write_model(
        tmp_path, build_symbol(make_dense_node("fc", "data", 2)), fc_weight=MATRIX, fc_bias=(2,)
    )


@pytest.fixture
def params(symbol):
    return symbol.with_name("model-0000.params")
