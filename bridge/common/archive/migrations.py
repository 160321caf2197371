"""Upgrades of descriptions from earlier format versions."""

from bridge.common.archive.description import Description, DescriptionV1

# Version 1 does not mark the limits of the translation, so any check may be one.
_V1_OP_NAMES = {"assert": "assume", "assert_size": "assume_size"}


def convert_v1_description(description: DescriptionV1) -> Description:
    """Add the fields of version 2. Any symbol of version 1 may be an assumed dimension."""
    symbol_names = [row for row in description["sizes"] if isinstance(row, str)]
    return {**description, "assumed_dims": symbol_names, "metadata": {}}


def get_current_op_name(name: str, version: int) -> str:
    """Return the name of the op that a file of format `version` stores as `name`."""
    return _V1_OP_NAMES.get(name, name) if version < 2 else name
