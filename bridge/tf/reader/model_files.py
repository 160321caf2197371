"""Locates the graph, the signature and the checkpoint in each of TensorFlow's file formats."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

from bridge.common import limits
from bridge.common.errors import BridgeError, format_names, make_unknown_name_error
from bridge.common.io import model_files
from bridge.common.io.protobuf import read_message
from bridge.common.ir.weights import DataFile
from bridge.common.options import LoadOptions
from bridge.tf.reader.checkpoint import Checkpoint
from bridge.tf.reader.schema import INIT_OP_SIGNATURE, proto

_SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
_SAVED_INDEX = "variables/variables.index"
_DEFAULT_SIGNATURE = "serving_default"
_INIT_OP_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
_STEP_SUFFIX = re.compile(r"-([0-9]+)$")
_CHECKPOINT_PART = re.compile(r"\.(index|data-\d+-of-\d+)$")
_TEXT = re.compile(rb"(\xef\xbb\xbf)?(?:\s|#[^\n]*\n)*(\w+)\s*[:{<][^\0-\x08\x0e-\x1f]*\Z")
_FIRST_TEXT_FIELDS = {
    **dict.fromkeys((b"saved_model_schema_version", b"meta_graphs"), proto.SavedModel),
    **dict.fromkeys((b"meta_info_def", b"graph_def"), proto.MetaGraphDef),
    **dict.fromkeys((b"node", b"library", b"versions"), proto.GraphDef),
}
_DESCRIPTIONS = {
    proto.SavedModel: "a SavedModel",
    proto.MetaGraphDef: "a TensorFlow meta graph",
    proto.GraphDef: "a TensorFlow graph",
}


class SourceModel:
    """One GraphDef with its MetaGraphDef, `meta`, which is empty for a frozen graph."""

    def __init__(self, path: Path, options: LoadOptions) -> None:
        self.path = _find_graph_file(path)
        self._requested_path = path
        model_files.reject_wrong_format(self.path, model=True)
        self.file = DataFile(self.path)
        message = _read_graph_file(self.path)
        self.is_saved_model = type(message) is proto.SavedModel
        self.is_frozen = type(message) is proto.GraphDef
        if self.is_saved_model:
            self.meta = _select_meta_graph(message.meta_graphs, options.tags, self.path)
        elif options.tags is not None:
            raise BridgeError("tags= is for SavedModels only; omit it.")
        else:
            self.meta = proto.MetaGraphDef() if self.is_frozen else message
        self.graph = message if self.is_frozen else self.meta.graph_def
        if not self.graph.node:
            raise BridgeError(
                f"{self.path.name} holds no graph: it is truncated, or is not a TensorFlow model. "
                "Export or download it again."
            )
        self.signature = self._select_signature(options)

    @property
    def files(self) -> list[Path]:
        """The files that have been read, starting with the graph file."""
        return [self.path, *(self.checkpoint.files if "checkpoint" in vars(self) else ())]

    @cached_property
    def checkpoint(self) -> Checkpoint:
        """The checkpoint, opened when the first variable is read."""
        if self.is_frozen:
            raise BridgeError(
                "the graph is not frozen: it has no values for its variables. Load the .meta "
                "file of its checkpoint, or export a SavedModel."
            )
        index = (
            _SAVED_INDEX if self.is_saved_model else _find_index(self._requested_path, self.path)
        )
        if not (self.path.parent / index).exists():
            raise BridgeError(
                f"{index} is missing, so the model's variables have no values. "
                "Copy the .index and .data files with the graph."
            )
        return Checkpoint(self.path, index)

    @property
    def init_op_names(self) -> list[str]:
        """The nodes that a SavedModel's loader runs after the restore."""
        if not self.is_saved_model:
            return []
        signatures, collections = self.meta.signature_def, self.meta.collection_def
        names: Iterable[str] = ()
        if INIT_OP_SIGNATURE in signatures:
            names = sorted(info.name for info in signatures[INIT_OP_SIGNATURE].outputs.values())
        elif key := next((key for key in _INIT_OP_COLLECTIONS if key in collections), None):
            names = collections[key].node_list.value
        return [name.partition(":")[0] for name in names]

    def _select_signature(self, options: LoadOptions) -> Any:
        signatures = self.meta.signature_def
        keys = sorted(key for key in signatures if not key.startswith("__saved_model_"))
        is_function = not keys if options.signature is None else options.signature not in keys
        if is_function and self.meta.object_graph_def.nodes:
            from bridge.tf.reader.object_graph import create_function_signature

            return create_function_signature(
                self.meta, options.signature, keys, lambda: self.checkpoint
            )
        if options.signature is not None:
            if not keys:
                raise BridgeError("the model has no signatures; omit signature=.")
            if options.signature not in keys:
                raise make_unknown_name_error("signature", options.signature, keys)
            return signatures[options.signature]
        if _DEFAULT_SIGNATURE in keys or len(keys) == 1:
            return signatures[_DEFAULT_SIGNATURE if len(keys) > 1 else keys[0]]
        if keys and not options.outputs:
            raise BridgeError(
                f"the model has several signatures: {format_names(keys)}. "
                "Choose one with signature= (--signature)."
            )
        return None


def _find_graph_file(path: Path) -> Path:
    """Return the graph file, given any of a model's files or directories."""
    if path.is_dir():
        return _find_graph_file_in(path)
    if path.name in ("saved_model.cpb", "fingerprint.pb", "keras_metadata.pb", "checkpoint"):
        return _find_graph_file_in(path.parent)
    if _CHECKPOINT_PART.search(path.name):
        meta = path.with_name(_CHECKPOINT_PART.sub(".meta", path.name))
        return meta if meta.exists() else _find_graph_file_in(path.parent, checkpoint_file=path)
    return path


def _find_graph_file_in(directory: Path, checkpoint_file: Path | None = None) -> Path:
    names = sorted(path.name for path in directory.iterdir())
    search_directories = (
        [directory, directory.absolute().parent]
        if directory.absolute().name == "variables"
        else [directory]
    )
    for path in (parent / name for parent in search_directories for name in _SAVED_MODEL_NAMES):
        if path.exists() and (
            checkpoint_file is None or checkpoint_file.name.startswith("variables.")
        ):
            return path
    if "saved_model.cpb" in names:
        raise BridgeError(
            "saved_model.cpb is a chunked SavedModel, which open-source TensorFlow cannot write. "
            "Save the model again without experimental_image_format."
        )
    versions = [n for n in names if n.isdecimal() and any((directory / n).glob("saved_model.*"))]
    if versions:  # TF Serving loads the highest version
        return _find_graph_file_in(directory / max(versions, key=int))
    graphs = [name for name in names if name.endswith(".meta")]
    prefix = (
        _CHECKPOINT_PART.sub("", checkpoint_file.name)
        if checkpoint_file
        else _read_latest_prefix(directory)
    )
    if prefix and (shared := _find_shared_graph(prefix, graphs)):
        return directory / shared
    if graphs and checkpoint_file:
        graphs = []  # they belong to other checkpoints
    elif not graphs and not checkpoint_file:
        graphs = [name for name in names if name.endswith(".pbtxt")]
    if len(graphs) > 1:
        raise BridgeError(
            f"the directory holds several graphs: {format_names(graphs)}. Name one of them."
        )
    if graphs:
        return directory / graphs[0]
    raise BridgeError(
        "this is a checkpoint with no graph: there is no saved_model.pb or .meta file beside it. "
        'Build the model, restore it, and export a SavedModel: model.export("saved_model"), or '
        'tf.saved_model.save(model, "saved_model").'
    )


def _read_latest_prefix(directory: Path) -> str | None:
    """Return the prefix that the `checkpoint` file names. An absolute path is often stale."""
    state = directory / "checkpoint"
    if not state.is_file():
        return None
    prefix = PureWindowsPath(_read_text(state, proto.CheckpointState).model_checkpoint_path)
    is_inside = not prefix.anchor and ".." not in prefix.parts
    return (
        prefix.as_posix()
        if is_inside and (directory / prefix.parent.as_posix()).is_dir()
        else prefix.name
    )


def _find_shared_graph(prefix: str, meta_names: list[str]) -> str | None:
    """Choose the .meta file for a checkpoint: its own, or the nearest earlier step's of its run."""

    def parse_step(stem: str) -> int:
        return int(match[1]) if (match := _STEP_SUFFIX.search(stem)) else -1

    stems = [name.removesuffix(".meta") for name in meta_names]
    run = [stem for stem in stems if _STEP_SUFFIX.sub("", stem) == _STEP_SUFFIX.sub("", prefix)]
    earlier = [stem for stem in run if parse_step(stem) <= parse_step(prefix)]
    stem = max(earlier, key=parse_step) if earlier else min(run, key=parse_step, default=None)
    return stem and f"{stem}.meta"


def _find_index(requested: Path, meta: Path) -> str:
    """Return the .index file that `requested` refers to, relative to the directory of `meta`."""
    if _CHECKPOINT_PART.search(requested.name):
        return _CHECKPOINT_PART.sub(".index", requested.name)
    latest = None if requested == meta else _read_latest_prefix(meta.parent)
    if not latest:
        if requested != meta and len(indices := sorted(meta.parent.glob("*.index"))) > 1:
            raise BridgeError(
                "the directory holds several checkpoints and no `checkpoint` file that names the "
                f"latest: {format_names(index.stem for index in indices)}. Name one of them."
            )
        return _find_matching_index(meta)
    if not (meta.parent / f"{latest}.index").exists() and latest != meta.stem:
        raise BridgeError(
            f"the `checkpoint` file names {latest!r} as the latest step, but {latest}.index is "
            f"missing. Copy that checkpoint, or name another one, such as {meta.name}."
        )
    return _find_matching_index(meta) if latest == meta.stem else f"{latest}.index"


def _find_matching_index(meta: Path) -> str:
    """Return the .index file of `meta`'s checkpoint. One .meta file may serve every step."""
    directory, stem = meta.parent, meta.stem
    if (directory / f"{stem}.index").exists():
        return f"{stem}.index"
    if (directory / stem).is_file():
        raise BridgeError(
            f"{stem} is a checkpoint in the format of TensorFlow 0.x. Restore it and save it "
            "again with tf.compat.v1.train.Saver()."
        )
    latest = _read_latest_prefix(directory) or ""
    return f"{latest if re.fullmatch(rf'{re.escape(stem)}-[0-9]+', latest) else stem}.index"


def _read_graph_file(path: Path) -> Any:
    header = model_files.read_header(path)
    if (text := _TEXT.match(header)) and text[2] in _FIRST_TEXT_FIELDS:
        return _read_text(path, _FIRST_TEXT_FIELDS[text[2]])
    if path.suffix == ".pbtxt" and header.lstrip().startswith(b"#"):  # a long comment comes first
        return _read_text(path, proto.SavedModel if path.stem == "saved_model" else proto.GraphDef)
    if header.startswith(b"\x08") or (path.stem == "saved_model" and header[:1] != b"\n"):
        message_class = proto.SavedModel
    elif path.suffix == ".meta" or re.match(rb"\n[\x80-\xff]*[\x01-\x7f]\x12", header):
        message_class = proto.MetaGraphDef  # a node starts with its name, which is field 1
    else:
        message_class = proto.GraphDef
    return read_message(path, message_class, _DESCRIPTIONS[message_class])


def _read_text(path: Path, message_class: Any) -> Any:
    from google.protobuf import text_format

    limits.check_limit(f"the size of {path.name}", path.stat().st_size, limits.MAX_GRAPH_BYTES)
    try:
        text = path.read_bytes().decode("utf-8-sig")
        return text_format.Parse(text, message_class(), allow_unknown_field=True)
    except (text_format.ParseError, ValueError) as error:
        line = error.GetLine() if isinstance(error, text_format.ParseError) else None
        is_truncated = line is not None and line >= text.rstrip().count("\n") + 1
        cause = (
            "is truncated" if is_truncated else f"is damaged{f' at line {line}' if line else ''}"
        )
        raise BridgeError(f"{path.name} {cause}. Download or copy it again.") from error


def _select_meta_graph(meta_graphs: Sequence[Any], tags: Sequence[str] | None, path: Path) -> Any:
    if not meta_graphs:
        raise BridgeError(f"{path.name} is truncated: it holds no graph. Download it again.")
    if tags is None and len(meta_graphs) == 1:
        return meta_graphs[0]
    by_tags = {frozenset(meta.meta_info_def.tags): meta for meta in reversed(meta_graphs)}
    for candidate in (["serve"], []) if tags is None else [tags]:  # TF Hub graphs have no tags
        if frozenset(candidate) in by_tags:
            return by_tags[frozenset(candidate)]
    available_tags = format_names(",".join(sorted(meta.meta_info_def.tags)) for meta in meta_graphs)
    raise BridgeError(
        f"no graph has the tags {format_names(tags or ['serve'])}; "
        f"the model's graphs have {available_tags}. "
        "Choose one with tags= (--tag, once for each)."
    )
