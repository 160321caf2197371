"""The `Frontend` for SavedModels, frozen graphs and checkpoints."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from bridge.common.frontend.protocol import TEXT_PREAMBLE, FrameworkFrontend, find_files
from bridge.common.options import LoadOptions

if TYPE_CHECKING:
    from bridge.common.frontend.registry import ConverterRegistry
    from bridge.common.ir.graph import Module

_HEADER_PATTERNS = (
    rb"\x08\x01\x12",  # a SavedModel with schema version 1
    # The first field of a GraphDef or MetaGraphDef. JSON can start with the same bytes.
    rb"(?!" + TEXT_PREAMBLE + rb'\{\s*"\w+")\n[\x80-\xff]*[\x01-\x7f][\n\x12]',
    TEXT_PREAMBLE + rb"(node|meta_graphs|meta_info_def|graph_def|library|versions"
    rb"|saved_model_schema_version|model_checkpoint_path)\s*[:{<]",
)
_SUFFIXES = (".pb", ".pbtxt", ".meta", ".index", ".cpb")
_METADATA_FILES = ("fingerprint.pb", "keras_metadata.pb")


class TensorFlowFrontend(FrameworkFrontend):
    name = "tensorflow"
    description = "a TensorFlow SavedModel, frozen graph or .meta file"

    def match_path(self, path: Path, header: bytes) -> Path | None:
        if path.is_dir():
            is_match = bool(find_files(path, "saved_model.*")) or any(
                file.parent.name.isdecimal()  # a version directory of TF Serving
                for file in find_files(path, "*/saved_model.*")
            )
        else:
            is_match = any(re.match(pattern, header) for pattern in _HEADER_PATTERNS)
        return path if is_match else None

    def list_models(self, directory: Path) -> list[Path]:
        files = find_files(directory, "*.pb", "*/saved_model.pb")
        return [file for file in files if file.name not in _METADATA_FILES]

    def match_name(self, path: Path) -> Path | None:
        if path.is_dir():
            files = find_files(path, "*.meta", "*.index", "*.pbtxt", "checkpoint", "variables")
            return path if files else None
        if not path.exists():  # it may be a checkpoint prefix
            return next(filter(Path.exists, (Path(f"{path}.meta"), Path(f"{path}.index"))), None)
        return path if ".data-" in path.name or path.suffix.lower() in _SUFFIXES else None

    def load_module(self, path: Path, options: LoadOptions) -> Module:
        from bridge.tf.importer import load_module

        return load_module(path, options)

    def load_registry(self) -> ConverterRegistry:
        from bridge.tf.registry import registry

        return registry.complete()


FRONTEND = TensorFlowFrontend()
