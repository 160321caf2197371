"""TensorFlow, through a session, without the graph optimizers that can change the results.

It starts from the user's path, and leaves the choice of the checkpoint and the
initialization to TensorFlow's loaders, so that it does not repeat a bug of the frontend.
"""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import tensorflow as tf
from google.protobuf import text_format
from tensorflow.python.grappler import tf_optimizer
from tensorflow.python.saved_model.loader_impl import SavedModelLoader, get_init_op
from tensorflow.python.util import nest

v1 = tf.compat.v1
_CALL, _RESTORE = "StatefulPartitionedCall", "restore_objects"
_LOADER_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "saved_model_assets")
_DIRECTORY_MEMBERS = (
    *("saved_model.pb", "saved_model.pbtxt", "fingerprint.pb", "keras_metadata.pb", "checkpoint"),
)


class ModelLocation(NamedTuple):
    graph: Path  # a SavedModel's directory, or a file with a meta graph or a graph
    checkpoint: str | None = None  # the prefix to restore


class Model:
    def __init__(self, request: dict[str, Any]) -> None:
        source = locate_model(Path(request["path"]))
        loader = SavedModelLoader(str(source.graph)) if source.graph.is_dir() else None
        meta = _read_meta_graph(source.graph, loader, request["tags"])
        inputs, outputs = _read_signature(meta, request["signature"])
        is_function = not outputs and bool(meta.object_graph_def.nodes)
        if is_function:
            meta, inputs, outputs = _build_call_graph(source.graph, request)
        feeds = {name: inputs.get(name, name) for name in request["inputs"]}
        fetches = {name: outputs.get(name, name) for name in request["outputs"]}
        required_nodes = {_get_node_name(name) for name in (*feeds.values(), *fetches.values())}
        if request["traced"] or not required_nodes <= {node.name for node in meta.graph_def.node}:
            _inline_calls(meta)
        config = v1.ConfigProto(allow_soft_placement=True)
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        self.session = v1.Session(graph=tf.Graph(), config=config)
        for key in set(meta.collection_def) - set(_LOADER_COLLECTIONS):
            del meta.collection_def[key]  # it may name nodes that inlining has renamed
        with self.session.graph.as_default():
            if is_function:
                v1.train.import_meta_graph(meta, clear_devices=True)
                self.session.run(_RESTORE)
            elif loader:  # `meta` is the loader's message, so it sees the edits above
                loader.load(self.session, meta.meta_info_def.tags, clear_devices=True)
            else:
                saver = v1.train.import_meta_graph(meta, clear_devices=True)
                if saver and source.checkpoint:
                    saver.restore(self.session, source.checkpoint)
            if not is_function and not (loader and get_init_op(meta)):
                _initialize_tables(self.session)
        self.ops = {op.name: op for op in self.session.graph.get_operations()}
        self.calls = tuple(f"{_get_node_name(name)}/" for name in outputs.values()) or ("",)
        self.feeds = {name: self._find_tensor(source) for name, source in feeds.items()}
        self.fetches = {name: self._find_tensor(source) for name, source in fetches.items()}
        self.nodes = {}
        for traced in request["traced"]:
            op, index = self.ops.get(_get_node_name(traced)), int(traced.rpartition(":")[2])
            if op and index < len(op.outputs) and op.outputs[index].dtype.is_numpy_compatible:
                self.fetches[traced], self.nodes[traced] = op.outputs[index], [op.name, op.type]

    def run(self, feed: dict[str, Any]) -> Any:
        return self.session.run(self.fetches, {self.feeds[name]: feed[name] for name in feed})

    def _find_tensor(self, name: str) -> Any:
        """Look up a tensor. `name` may omit the scopes of the enclosing function calls."""
        node = _get_node_name(name)
        nested_names = (n for n in self.ops if n.endswith(f"/{node}") and n.startswith(self.calls))
        full_name = node if node in self.ops else min(nested_names, key=len, default=node)
        return self.session.graph.get_tensor_by_name(full_name + (name[len(node) :] or ":0"))


def _get_node_name(tensor: str) -> str:
    return re.sub(r":\d+$", "", tensor)


def _read_signature(meta: Any, key: str | None) -> tuple[dict[str, str], dict[str, str]]:
    """Return the tensor name of each input and output of a signature."""
    keys = [name for name in meta.signature_def if not name.startswith("__saved_model")]
    key = key or (keys[0] if len(keys) == 1 else "serving_default")
    if key not in keys:
        return {}, {}
    inputs, outputs = (
        {name: info.name for name, info in infos.items()}
        for infos in (meta.signature_def[key].inputs, meta.signature_def[key].outputs)
    )
    return inputs, outputs


def _build_call_graph(directory: Path, request: dict[str, Any]) -> tuple[Any, Any, Any]:
    """Build a graph that calls a function of the loaded object; return it with its signature."""
    with tf.Graph().as_default():
        with tf.name_scope("objects"):
            root = tf.saved_model.load(str(directory), request["tags"])
        function, defaults = _select_function(root, request["signature"])
        leaves = tf.nest.flatten(function.structured_input_signature)
        specs = [leaf for leaf in leaves if isinstance(leaf, tf.TensorSpec)]
        names = [spec.name for spec in specs]
        if not all(names) or len(set(names)) < len(names):
            names = [argument.name for argument in function.function_def.signature.input_arg]
        placeholders = {
            name: v1.placeholder_with_default(
                tf.constant(defaults[id(spec)], spec.dtype), spec.shape
            )
            if isinstance(defaults.get(id(spec)), (int, float)) and not spec.shape.rank
            else v1.placeholder(spec.dtype, spec.shape)
            for name, spec in zip(names, specs)
        }
        results = tf.raw_ops.StatefulPartitionedCall(
            args=[*placeholders.values(), *function.captured_inputs],
            Tout=[output.dtype for output in function.outputs],
            f=function,
            name=_CALL,
        )
        tf.group(v1.global_variables_initializer(), v1.tables_initializer(), name=_RESTORE)
        meta = v1.MetaGraphDef(graph_def=v1.get_default_graph().as_graph_def())
    output_paths = nest.flatten_with_joined_string_paths(function.structured_outputs, "_")
    keys = [key or "0" for key, leaf in output_paths if leaf is not None]
    outputs = {re.sub(r"^(?=\d+(_|$))", "output_", key): x.name for key, x in zip(keys, results)}
    return meta, {name: x.name for name, x in placeholders.items()}, outputs


def _select_function(root: Any, function_name: str | None) -> tuple[Any, dict[int, Any]]:
    """Return the concrete function that a default call runs, and the defaults by spec id."""
    traced = [name for name, x in vars(root).items() if _list_concrete_functions(x)]
    function_name = function_name or ("__call__" if "__call__" in traced else traced[0])
    path, _, number = function_name.rstrip("]").partition("[")
    for name in path.split("."):
        root = root._trackable_children()[name]
    saved_spec = getattr(root, "function_spec", None)
    positional, defaults = [], {}
    if saved_spec:
        argspec = saved_spec.fullargspec
        positional = argspec.args
        defaults = dict(zip(positional[::-1], (argspec.defaults or ())[::-1]))
        defaults.update(argspec.kwonlydefaults or {})

    def bind_arguments(function: Any) -> dict[str, Any]:
        values, keywords = function.structured_input_signature
        return {**dict(zip(positional, values)), **keywords}

    def count_non_default_arguments(function: Any) -> tuple[bool, int]:
        arguments = bind_arguments(function)
        is_training = arguments.pop("training", None) is True
        return is_training, sum(
            arguments[name] != defaults[name]
            for name in arguments.keys() & defaults.keys()
            if not any(isinstance(leaf, tf.TensorSpec) for leaf in tf.nest.flatten(arguments[name]))
        )

    functions = _list_concrete_functions(root)
    function = functions[int(number)] if number else min(functions, key=count_non_default_arguments)
    return function, {
        id(spec): defaults.get(name) for name, spec in bind_arguments(function).items()
    }


def _list_concrete_functions(member: Any) -> list[Any]:
    if isinstance(member, tf.types.experimental.ConcreteFunction):
        return [member]
    return list(getattr(member, "concrete_functions", ()))


def locate_model(path: Path) -> ModelLocation:
    """Resolve a directory, a checkpoint prefix or any of a model's files."""
    path = path.absolute()
    if path.name in _DIRECTORY_MEMBERS:
        return locate_model(path.parent)
    if not path.is_dir():
        prefix = re.sub(r"\.(index|data-\d+-of-\d+)$", "", str(path))
        if prefix.endswith(f"variables{os.sep}variables"):
            return ModelLocation(path.parent.parent)
        if prefix != str(path) or not path.exists():
            return ModelLocation(_find_meta_file(path.parent, prefix), prefix)
        file_prefix = str(path.with_suffix(""))
        is_step = v1.train.checkpoint_exists(file_prefix)
        return ModelLocation(path, file_prefix if is_step else _find_latest_checkpoint(path.parent))
    versions = [child for child in path.iterdir() if child.name.isdecimal()]
    versions.sort(key=lambda version: -int(version.name))  # TF Serving loads the highest
    parents = [path.parent] if path.name == "variables" else []
    for directory in (path, *parents, *versions, *sorted(path.iterdir())):
        if tf.saved_model.contains_saved_model(str(directory)):
            return ModelLocation(directory)
    if graphs := sorted(path.glob("*.pb")):
        return ModelLocation(graphs[0])
    if not any(path.glob("*.meta")):
        return ModelLocation(next(path.glob("*.pbtxt")))
    latest = _find_latest_checkpoint(path)
    meta_file = _find_meta_file(path, latest or "")
    return ModelLocation(meta_file, latest or str(meta_file.with_suffix("")))


def _find_latest_checkpoint(directory: Path) -> str | None:
    """`tf.train.latest_checkpoint`, or the same step of a directory that was moved or copied."""
    state = tf.train.get_checkpoint_state(str(directory))
    if state is None:
        return None
    latest = tf.train.latest_checkpoint(str(directory))
    if latest and directory.resolve() in Path(latest).resolve().parents:
        return str(latest)
    return str(directory / PureWindowsPath(state.model_checkpoint_path).name)


def _find_meta_file(directory: Path, prefix: str) -> Path:
    """A step that was saved with `write_meta_graph=False` uses the last graph before it."""

    def split_step(stem: str) -> tuple[str, int]:
        name, _, step = stem.rpartition("-")
        return (name, int(step)) if step.isdecimal() else (stem, -1)

    name, step = split_step(Path(prefix).name)

    def get_rank(meta_file: Path) -> tuple[bool, bool, int]:
        file_name, file_step = split_step(meta_file.stem)
        return file_name != name, file_step > step, abs(file_step - step)

    return min(directory.glob("*.meta"), key=get_rank)


def _read_meta_graph(path: Path, loader: Any, tags: list[str] | None) -> Any:
    if loader:
        stored = [set(meta.meta_info_def.tags) for meta in loader.saved_model.meta_graphs]
        default = next(choice for choice in ({"serve"}, set(), *stored) if choice in stored)
        return loader.get_meta_graph_def_from_tags(default if tags is None else tags)
    data, meta = path.read_bytes(), v1.MetaGraphDef()
    if b"\x12" in data[:4096]:  # the tag of a second field, which the text format never contains
        is_meta = path.suffix == ".meta" or bool(re.match(rb"\n[\x80-\xff]*[\x01-\x7f]\x12", data))
        (meta if is_meta else meta.graph_def).ParseFromString(data)
    else:
        text = data.decode("utf-8-sig")
        is_meta = re.sub(r"#.*", "", text[:4096]).lstrip().startswith(("meta", "graph"))
        text_format.Parse(text, meta if is_meta else meta.graph_def)
    return meta


def _initialize_tables(session: Any) -> None:
    """Do what `tables_initializer` does. A frozen graph has lost the collection that it reads."""
    for op in session.graph.get_operations():
        if op.type.startswith(("InitializeTable", "LookupTableImport")):
            # An initializer may need a feed or a file that the outputs do not need.
            with contextlib.suppress(tf.errors.OpError):
                session.run(op)


def _inline_calls(meta: Any) -> None:
    """Inline the functions, so that their nodes can be fetched and fed by name."""
    graph, config = meta.graph_def, v1.ConfigProto()
    if not graph.library.function:
        return
    rewrites = config.graph_options.rewrite_options
    rewrites.optimizers.append("function")
    rewrites.min_graph_nodes = -1
    for holder in (*graph.node, *(x for f in graph.library.function for x in (f, *f.node_def))):
        for attribute in (
            "_XlaMustCompile",
            "_lower_using_switch_merge",
            "_noinline",
            "api_implements",
        ):
            if attribute in holder.attr:
                del holder.attr[attribute]
    meta_graph = v1.MetaGraphDef(graph_def=graph)
    meta_graph.collection_def["train_op"].node_list.value.extend(node.name for node in graph.node)
    graph.CopyFrom(tf_optimizer.OptimizeGraph(config, meta_graph))
