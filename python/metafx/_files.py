"""A simulated program may make new files, but changes and removes none that was there before.

What it writes to such a file goes to a copy in a temporary folder, from which it also reads.
"""

import builtins
import functools
import io
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from ._run import Run

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
# The guard of the simulation that is running. An audit hook cannot be removed.
_guards: list["FileGuard"] = []


def _is_path(file: object) -> bool:
    return isinstance(file, (str, bytes, os.PathLike))


def _entry(file: Any, dir_fd: int | None = None) -> str:
    """The one name of a folder's entry, which may be a link."""
    path = os.fsdecode(file)
    if dir_fd is not None and dir_fd >= 0:
        path = os.path.join(f"/proc/self/fd/{dir_fd}", path)
    folder, name = os.path.split(path.rstrip(os.sep) or path)
    return os.path.join(os.path.realpath(folder), name)


def _target(file: Any, dir_fd: int | None = None) -> str:
    return os.path.realpath(_entry(file, dir_fd))


class FileGuard:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._folder = run.enter_context(tempfile.TemporaryDirectory(prefix="metafx-"))
        # What the program has made, by device and inode, with the name that it has now.
        self.own: dict[tuple[int, int], str] = {}
        self._copies: dict[str, str] = {}
        self._removed: set[str] = set()
        self._install()
        _add_audit_hook()
        _guards.append(self)
        run.callback(_guards.clear)

    def protects(self, entry: str) -> bool:
        try:
            status = os.lstat(entry)
        except OSError:
            return False
        is_stored = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode) or stat.S_ISLNK(status.st_mode)
        is_ours = (status.st_dev, status.st_ino) in self.own or entry.startswith(self._folder + os.sep)
        # A lock on a copy would keep nobody out.
        is_lock = entry.endswith(".lock") and status.st_size == 0
        return is_stored and not (is_ours or is_lock or entry.startswith(("/proc/", "/sys/")))

    def identity(self, entry: str) -> tuple[int, int]:
        status = os.lstat(entry)
        return status.st_dev, status.st_ino

    def path_for(self, file: Any, flags: int, dir_fd: int | None = None) -> Any:
        """What to open in the place of `file`."""
        target = _target(file, dir_fd)
        path = self._copies.get(target, target)
        if not flags & _WRITING or not self.protects(path) or os.path.isdir(path):
            return file if path == target else path
        copy = self._new_copy(target)
        if flags & os.O_EXCL and target in self._removed:
            return copy
        if flags & os.O_TRUNC:
            os.mknod(copy)
        else:
            shutil.copyfile(path, copy)
        return copy

    def _new_copy(self, entry: str) -> str:
        self._run.core.assume(f"The program replaces {os.path.relpath(entry)!r}, which is left as it was.")
        self._copies[entry] = os.path.join(tempfile.mkdtemp(dir=self._folder), os.path.basename(entry))
        return self._copies[entry]

    def _making(self, entry: str, make: Callable[[], Any]) -> Any:
        is_new = not os.path.lexists(entry)
        made = make()
        if is_new and os.path.lexists(entry):
            self.own[self.identity(entry)] = entry
        return made

    def _open(self, original: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        writes = isinstance(mode, str) and bool(set(mode) & set("wax+"))
        if not _is_path(file) or not (writes or self._copies):
            return original(file, mode, *args, **kwargs)
        flags = os.O_WRONLY * writes | os.O_TRUNC * ("w" in mode) | os.O_EXCL * ("x" in mode)
        path = self.path_for(file, flags)
        return self._making(_target(path), lambda: original(path, mode, *args, **kwargs))

    def _open_descriptor(self, original: Callable[..., int], path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        dir_fd = kwargs.get("dir_fd")
        # The audit event does not tell the folder.
        opened = self.path_for(path, flags, dir_fd)
        opened = _entry(opened, dir_fd) if flags & _WRITING else opened
        return self._making(_target(opened, dir_fd), lambda: original(opened, flags, *args, **kwargs))

    def _truncate(self, original: Callable[..., None], path: Any, length: int) -> None:
        original(self.path_for(path, os.O_WRONLY) if _is_path(path) else path, length)

    def _remove(self, original: Callable[..., None], path: Any, *, dir_fd: int | None = None) -> None:
        entry = _entry(path, dir_fd)
        if self.protects(entry) or (entry in self._copies and not os.path.lexists(entry)):
            self._removed.add(entry)
            self._copies.pop(entry, None)
            return
        identity = self.identity(entry) if os.path.lexists(entry) else None
        original(path, dir_fd=dir_fd)
        if identity is not None:
            self.own.pop(identity, None)

    def _make_folder(self, original: Callable[..., None], path: Any, *args: Any, **kwargs: Any) -> None:
        entry = _entry(path, kwargs.get("dir_fd"))
        if entry not in self._removed:
            self._making(entry, lambda: original(path, *args, **kwargs))

    def _make_link(self, original: Callable[..., None], src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        entry = _entry(dst, kwargs.get("dir_fd"))
        if entry not in self._removed:
            self._making(entry, lambda: original(src, dst, *args, **kwargs))

    def _rename(self, original: Callable[..., None], src: Any, dst: Any, **folders: int | None) -> None:
        source, destination = _entry(src, folders.get("src_dir_fd")), _entry(dst, folders.get("dst_dir_fd"))
        if self.protects(source) or source in self._copies:
            self._removed.add(source)
            self._copies[destination] = self._copies.pop(source, source)
            return
        if self.protects(destination):
            destination = self._new_copy(destination)
            # The temporary folder may be on another file system, and this comes back here first.
            shutil.move(source, destination)
            return
        original(source, destination)
        for identity, entry in list(self.own.items()):
            if entry == source or entry.startswith(source + os.sep):
                self.own[identity] = destination + entry.removeprefix(source)

    def _install(self) -> None:
        replacements: list[tuple[Any, str, Callable[..., Any]]] = [
            (builtins, "open", self._open),
            (io, "open", self._open),
            (os, "open", self._open_descriptor),
            (os, "truncate", self._truncate),
            (os, "mkdir", self._make_folder),
            (os, "symlink", self._make_link),
            *((os, name, self._remove) for name in ("remove", "unlink", "rmdir")),
            *((os, name, self._rename) for name in ("rename", "replace")),
        ]
        for owner, name, function in replacements:
            self._run.replaces(owner, name, on_any_thread=True)(function)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    """Refuses what gets past the replacements, as a function does that was imported by name before."""
    if not _guards:
        return
    if event == "open" and _is_path(args[0]) and args[2] & _WRITING and not args[2] & os.O_EXCL:
        entries = [_target(args[0])] if not os.path.isdir(args[0]) else []
    elif event == "os.truncate" and _is_path(args[0]):
        entries = [_target(args[0])]
    elif event in ("os.remove", "os.rmdir"):
        entries = [_entry(*args)]
    elif event == "os.rename":
        entries = [_entry(args[0], args[2]), _entry(args[1], args[3])]
    else:
        return
    for entry in entries:
        if _guards[0].protects(entry) and "__pycache__" not in entry:
            raise PermissionError(f"metafx does not let a simulated program change {entry}")


@functools.cache
def _add_audit_hook() -> None:
    sys.addaudithook(_audit)
