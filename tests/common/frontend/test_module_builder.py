import shlex

import pytest

from bridge.common.errors import ShapeError
from bridge.common.frontend.module_builder import ModuleBuilder
from bridge.common.options import LoadOptions


@pytest.mark.parametrize("name", ["ids", "input ids", "x[0]", "it's", "$HOME"])
def test_shape_hint_is_quoted_for_a_shell(name):
    with pytest.raises(ShapeError) as error:
        ModuleBuilder("test", LoadOptions()).add_input(name, None, None)
    assert f"--shape {shlex.quote(f'{name}=batch,128')} " in str(error.value)
