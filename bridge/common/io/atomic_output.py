"""Atomic output: a failed write leaves no new file and changes no existing one."""

import errno
import os
import stat
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType

from bridge.common.errors import BridgeError
from bridge.common.io.partial_files import PartialFile, defer_signals

_ACCESS_ACL = "system.posix_acl_access"


class AtomicOutput:
    """Files that are written under temporary names, and renamed together on success.

    A file that exists keeps its permissions, and a symlink is followed.
    """

    def __init__(self, protected: Iterable[Path] = ()) -> None:
        self._protected = tuple(protected)
        self._files: dict[Path, PartialFile] = {}
        self._staged_paths: list[Path] = []
        self._main_symlink: Path | None = None
        self._data_symlinks: dict[Path, Path] = {}  # to create, each with its target
        self._cleanup = ExitStack()

    @property
    def paths(self) -> list[Path]:
        """The final names, in the order in which they were staged."""
        paths = self._staged_paths
        return [self._main_symlink, *paths[1:]] if self._main_symlink else list(paths)

    def resolve_main_file(self, path: Path) -> Path:
        """Return the path from which a writer derives the names of its external data files.

        A runtime looks for them in the directory through which it opens the model. So if `path`
        is a symlink, they go beside its target, and each gets a symlink beside `path`.
        """
        if path.is_symlink():
            self._main_symlink = path
        return _resolve_symlink(path)

    def stage(self, path: Path) -> Path:
        """Return the temporary path for `path`. Stage the main file before its data files."""
        self._staged_paths.append(path)
        destination = _resolve_symlink(path)
        self._check_replaceable(destination)
        if any(_is_same_path(destination, file.destination) for file in self._files.values()):
            raise BridgeError(f"{path} is a link to another file of this output; remove the link.")
        if self._files and self._main_symlink:
            self._add_data_symlink(self._main_symlink, path)
        mode = 0o600 if self._find_permission_source(destination) else 0o666
        self._files[path] = PartialFile(destination, mode, self._cleanup)
        return self._files[path].path

    def __enter__(self) -> AtomicOutput:
        return self

    def __exit__(
        self, error_type: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            with self._cleanup:
                if error is None:
                    self._commit()
        except OSError as commit_error:
            error = commit_error
        if isinstance(error, OSError):
            raise BridgeError(
                f"cannot write {', '.join(map(str, self.paths)) or error.filename}: "
                f"{error.strerror or error}. Check that the directory exists and has free space."
            ) from error

    def _check_replaceable(self, path: Path) -> None:
        if not path.exists():
            return
        name = self._main_symlink if self._main_symlink and not self._files else path
        if not path.is_file():
            raise BridgeError(f"{name} is not a regular file; name a file to write.")
        if any(source.exists() and path.samefile(source) for source in self._protected):
            raise BridgeError(f"{name} belongs to the source model; choose another name.")

    def _add_data_symlink(self, main_symlink: Path, data_file: Path) -> None:
        symlink = main_symlink.with_name(data_file.name)
        if _is_same_path(symlink, data_file):
            return
        self._check_replaceable(symlink)
        main_file = self._staged_paths[0]
        if os.path.lexists(symlink) and main_symlink.name != main_file.name:
            raise BridgeError(
                f"a runtime that opens {main_symlink} would read {symlink}, which may belong to "
                f"another model. Remove that file, or write to {main_file}."
            )
        self._data_symlinks[symlink] = data_file

    def _find_permission_source(self, destination: Path) -> Path | None:
        """Return the file that `destination` replaces, or else the main file that is replaced."""
        candidates = [destination, *(file.destination for file in self._files.values())][:2]
        return next((path for path in candidates if path.exists()), None)

    def _commit(self) -> None:
        files = list(self._files.values())
        for file in files:
            if source := self._find_permission_source(file.destination):
                _copy_permissions(source, file.path)
        with ExitStack() as open_files:
            # Freeing a large replaced file is slow. Keep it open to defer that past the renames.
            for file in files[1:] if os.name == "posix" else ():
                with suppress(OSError):
                    open_files.enter_context(file.destination.open("rb"))
            with defer_signals():
                for symlink, target in self._data_symlinks.items():
                    symlink.unlink(missing_ok=True)
                    symlink.symlink_to(os.path.relpath(target, symlink.parent.resolve()))
                for file in reversed(files):
                    file.commit()


def _resolve_symlink(path: Path) -> Path:
    """Return the final target of `path` if it is a symlink. The target need not exist."""
    target = Path(os.path.realpath(path)) if path.is_symlink() else path
    if target.is_symlink():
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), str(path))
    return target


def _is_same_path(first: Path, second: Path) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the mode and the ACL, and the owner and the group where the process may set them."""
    status = source.stat()
    mode = stat.S_IMODE(status.st_mode)
    if os.name == "posix":
        for owner_and_group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(destination, *owner_and_group)
    if destination.stat().st_gid != status.st_gid:
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3  # another group gains no access
    elif hasattr(os, "getxattr"):
        with suppress(OSError):  # one inherited from the directory
            os.removexattr(destination, _ACCESS_ACL)
        with suppress(OSError):
            os.setxattr(destination, _ACCESS_ACL, os.getxattr(source, _ACCESS_ACL))
    with suppress(PermissionError):  # FAT and some network file systems have no modes
        destination.chmod(mode)
