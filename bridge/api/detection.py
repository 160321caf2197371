"""Format detection: selects the frontend for a path, by content first and then by name."""

from pathlib import Path

from bridge.api.frontends import describe_model_formats, list_frontends
from bridge.common.errors import BridgeError, format_names
from bridge.common.frontend.protocol import Frontend, find_files
from bridge.common.io import model_files

_UNSUPPORTED_FILES = ("*.h5", "*.keras", "*.tflite", "*.safetensors", "*.pt", "*.pth", "*.bin")


def detect_frontend(path: Path) -> tuple[Frontend, Path]:
    """Return the frontend for a file, a directory or a prefix, and the path that it loads."""
    try:
        return _match_frontend(path)
    except (OSError, ValueError) as error:
        raise BridgeError(f"cannot read {str(path)!r}: {error}. Check the path.") from error


def _match_frontend(path: Path) -> tuple[Frontend, Path]:
    frontends, header = list_frontends(), b""
    if path.exists() and not path.is_dir():
        model_files.reject_wrong_format(path, model=True)
        header = model_files.read_header(path)
    for frontend in frontends:
        if model_path := frontend.match_path(path, header):
            return frontend, model_path
    if path.is_dir():
        models = [model for frontend in frontends for model in frontend.list_models(path)]
        if len(models) > 1:
            names = format_names(str(model.relative_to(path)) for model in models)
            raise BridgeError(f"{path} contains several models: {names}. Pass the path of one.")
        if models:
            return _match_frontend(models[0])
    for frontend in frontends:
        if model_path := frontend.match_name(path):
            return frontend, model_path
    raise _make_detection_error(path, header)


def _make_detection_error(path: Path, header: bytes) -> BridgeError:
    if not path.exists():
        return BridgeError(f"{path}: no such file or directory was found. Check the path.")
    if path.is_dir():
        for file in find_files(path, *_UNSUPPORTED_FILES):
            model_files.reject_wrong_format(file, model=True)
        cause = "contains no model"
    elif header.startswith(b"PK\3\4"):
        cause = "is a zip archive; unpack it first"
    else:
        cause = "has an unknown format"
    return BridgeError(f"{path} {cause}. Expected {describe_model_formats()}.")
