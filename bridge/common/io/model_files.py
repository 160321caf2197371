"""Safe access to a model's files, and diagnosis of files in the wrong format."""

import re
from pathlib import Path, PureWindowsPath

from bridge.common.errors import BridgeError

HEADER_BYTES = 4096

_KERAS_HINT = (
    'Export a SavedModel first: keras.models.load_model(PATH).export("saved_model") '
    "(with tf_keras for a Keras 2 file)."
)
_TORCH_HINT = 'Export ONNX first: torch.onnx.export(model, example_inputs, "model.onnx").'
_ZIP = rb"PK\x03\x04"

# Patterns for a file's header, each with its diagnosis. The first match applies.
_WRONG_FORMATS = (
    (rb"\Z", "is empty (0 bytes). Download or copy it again."),
    (
        rb"version https://git-lfs",
        "is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.",
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)*"
        rb"<(!doctype html|html|head|body|meta|title|script)",
        "is an HTML web page, saved in place of the file. Download it again from its raw link.",
    ),
    (rb"\x89HDF\r\n", f"is a Keras HDF5 (.h5) file. {_KERAS_HINT}"),
    (_ZIP + rb".{26}(metadata\.json|config\.json)", f"is a Keras (.keras) file. {_KERAS_HINT}"),
    (
        rb"....TFL3",
        "is a TensorFlow Lite (TFLite) file. Use the SavedModel that it was made from: "
        'model.export("saved_model").',
    ),
    (rb"....ORTM", "is an ONNX Runtime (.ort) file. Use the .onnx file that it was made from."),
    (
        _ZIP + rb".{26}[^/]*/(data\.pkl|data/|code/|\.data/|archive_format|version|byteorder)"
        rb"|\x80\x02\x8a\nl\xfc\x9cF",
        f"is a PyTorch file. {_TORCH_HINT}",
    ),
    (
        rb'....\0\0\0\0\{\s*".*"(dtype|format|data_offsets)"',
        f"is a safetensors file, which holds weights but no graph. {_TORCH_HINT}",
    ),
    (rb"GGUF[\x01-\x09]\0", "is a GGUF file. Export ONNX from the model that it was made from."),
)
# These apply only to model files: raw weights may start with such short signatures by chance.
_WRONG_MODEL_FORMATS = (
    (rb"\x80[\x02-\x05]", f"is a Python pickle, which is never opened. {_TORCH_HINT}"),
    (rb"\x1f\x8b\x08|BZh[1-9]|\xfd7zXZ|.{257}ustar", "is an archive. Unpack it first."),
    (rb"\0{64}", "holds only zeros, as after an unfinished download. Download it again."),
)


def read_header(path: Path) -> bytes:
    """Read the first bytes of a regular file."""
    try:
        if not path.is_file():
            state = "is not a regular file" if path.exists() else "is missing"
            raise BridgeError(f"{path} {state}. Check the path, and copy all of the model's files.")
        with path.open("rb") as file:
            return file.read(HEADER_BYTES)
    except OSError as error:
        raise BridgeError(f"cannot read {path}: {error.strerror}.") from error


def reject_wrong_format(path: Path, *, model: bool = False) -> None:
    """Raise if a file is missing, empty, a failed download or another framework's format."""
    header = read_header(path)
    for pattern, diagnosis in _WRONG_FORMATS + _WRONG_MODEL_FORMATS * model:
        if re.match(pattern, header, re.DOTALL):
            raise BridgeError(f"{path.name} {diagnosis}")


def resolve_external_file(model: Path, relative: str) -> Path:
    """Resolve the path of an external data file, inside the model's directory.

    A symlink may also point into the resolved model file's directory, as in a Hugging Face cache.
    """
    parsed_path = PureWindowsPath(relative)  # splits at both kinds of slash, and sees drives
    if not parsed_path.anchor and ".." not in parsed_path.parts and "\0" not in relative:
        path = model.parent.joinpath(*parsed_path.parts)
        try:
            allowed_directories = (model.parent.resolve(), model.resolve().parent)
            if any(path.resolve().is_relative_to(directory) for directory in allowed_directories):
                return path
        except (OSError, RuntimeError) as error:
            raise BridgeError(f"cannot follow the path {relative!r}: {error}") from error
    raise BridgeError(
        f"the path {relative!r} leads outside the model's directory and is not followed. "
        "Put the file itself beside the model, and name it by a relative path."
    )
