"""The header of a `.bridge` file."""

import struct

MAGIC = b"\x89BRIDGE\n"
VERSION = 2
HEADER = struct.Struct("<8sIIQQ")  # magic, version, then the description's CRC32C, offset, length
ALIGNMENT = 64
