"""The functions that run in a worker. They use paths relative to the upload directory."""

import os
import zipfile
from pathlib import Path
from typing import Any

import bridge
from bridge.api.conversion import convert_model
from bridge.backends.registry import FILE_SUFFIXES
from bridge.service.archives import detect_archive_reader, extract_archive
from bridge.service.fields import Fields, parse_fields

# Subdirectories of a request's temporary directory.
UPLOAD_DIRECTORY = "upload"
OUTPUT_DIRECTORY = "results"


def describe_upload(directory: Path, fields: Fields, max_unpacked_bytes: int) -> dict[str, Any]:
    model_path, arguments = _prepare_upload(directory, fields, max_unpacked_bytes)
    del arguments["checks"]  # a save option
    return bridge.describe(bridge.load(model_path, **arguments))


def convert_upload(
    directory: Path, fields: Fields, max_unpacked_bytes: int, save_arguments: dict[str, Any]
) -> tuple[Path, list[str]]:
    """Return the converted file, zipped if it has external data files, and the notes."""
    model_path, arguments = _prepare_upload(directory, fields, max_unpacked_bytes)
    checks = arguments.pop("checks") and save_arguments["checks"]
    (output_directory := directory / OUTPUT_DIRECTORY).mkdir()
    output_path = output_directory / f"model{FILE_SUFFIXES[save_arguments['target']]}"
    result = convert_model(model_path, output_path, arguments, save_arguments | {"checks": checks})
    if len(result.files) > 1:
        output_path = output_directory / "model.zip"
        with zipfile.ZipFile(output_path, "w") as archive:
            for path in result.files:
                archive.write(path, path.name)
                path.unlink()
    return output_path, result.notes


def _prepare_upload(
    directory: Path, fields: Fields, max_unpacked_bytes: int
) -> tuple[Path, dict[str, Any]]:
    """Enter the upload directory and extract any archive. Return the model's path and options."""
    arguments = parse_fields(fields)
    os.chdir(directory / UPLOAD_DIRECTORY)
    match _list_entries(Path()):
        case [path] if path.is_file() and (reader := detect_archive_reader(path)):
            extract_archive(
                path.rename(directory / "archive"), path.name, reader, max_unpacked_bytes
            )
    return arguments.pop("model") or _find_model(Path()), arguments


def _list_entries(directory: Path) -> list[Path]:
    """List a directory, without the metadata files that macOS adds."""
    return [
        path
        for path in directory.iterdir()
        if path.name not in ("__MACOSX", ".DS_Store") and not path.name.startswith("._")
    ]


def _find_model(directory: Path) -> Path:
    while len(entries := _list_entries(directory)) == 1:
        if entries[0].is_file():
            return entries[0]
        directory = entries[0]
    if (directory / "variables.index").exists() and not (directory / "variables").exists():
        # Restore the layout of a SavedModel whose files were uploaded without their paths.
        shards = list(directory.glob("variables.*"))
        (directory / "variables").mkdir()
        for path in shards:
            path.rename(directory / "variables" / path.name)
    models = list(directory.glob("*-symbol.json")) + list(directory.glob("*.onnx"))
    return (
        models[0] if len(models) == 1 and not (directory / "saved_model.pb").exists() else directory
    )
