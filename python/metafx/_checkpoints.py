"""What a simulated program saves has sizes and no weights. It can load that again, and it is gone afterwards."""

import importlib.util
import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.jit._script import RecursiveScriptModule

from . import _core
from ._files import FileGuard
from ._run import Run

_ARRAY_FILES = (".npy", ".npz", ".pkl", ".pickle")
_runs: list[Run] = []


def tensor_without_data(size: Any, stride: Any, dtype: torch.dtype, device: str, requires_grad: bool) -> Tensor:
    """Unpickles a tensor that a simulation has saved."""
    if not _runs:
        raise _core.Error("this file was saved in a simulation, and has no weights")
    place = torch._utils._get_restore_location(torch.device(device))
    tensor = torch.empty_strided(size, stride, dtype=dtype, device=place, requires_grad=requires_grad)
    _runs[0].core.forget_values(tensor)
    return tensor


class Checkpoints:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._saved: set[tuple[int, int]] = set()
        self._made_before_model: set[tuple[int, int]] | None = None
        run.callback(self._remove_all)
        self._files = FileGuard(run)
        _runs.append(run)
        run.callback(_runs.clear)
        run.enter_context(torch.serialization.safe_globals([tensor_without_data]))
        run.replaces(Tensor, "__reduce_ex__", on_any_thread=True)(self._reduce)
        self._install_torch_writers()
        if importlib.util.find_spec("safetensors"):
            self._install_safetensors_writer()

    def note_model_ran(self) -> None:
        """From now on, arrays that the program saves may hold stand-ins."""
        if self._made_before_model is None:
            self._made_before_model = set(self._files.own)

    def _reduce(self, original: Callable[..., Any], tensor: Tensor, protocol: int) -> Any:
        if _core.lacks_values(tensor):
            layout = tuple(tensor.shape), tensor.stride(), tensor.dtype
            return tensor_without_data, (*layout, str(tensor.device), tensor.requires_grad)
        return original(self._run.core.readable(tensor), protocol)

    def _note_saved(self, stream: Any) -> None:
        with suppress(AttributeError, OSError):
            status = os.fstat(stream.fileno())
            self._saved.add((status.st_dev, status.st_ino))

    def _path_for(self, file: Any) -> str:
        """Where a writer that opens files by itself is to write."""
        with open(file, "wb") as stream:
            self._note_saved(stream)
        return os.fsdecode(self._files.path_for(file, os.O_WRONLY))

    def _install_torch_writers(self) -> None:
        run, checkpoints = self._run, self

        class Writer(torch._C.PyTorchFileWriter):
            def __init__(self, file: Any, *args: Any, **kwargs: Any) -> None:
                if run.is_running():
                    checkpoints._note_saved(file)
                    file = checkpoints._path_for(file) if isinstance(file, str) else file
                super().__init__(file, *args, **kwargs)

        run.patch(torch._C, "PyTorchFileWriter", Writer)

        # TorchScript's writer would read the weights.
        def save_nothing(original: object, module: object, f: Any, **kwargs: Any) -> None:
            self._path_for(f)

        for name in ("save", "_save_for_lite_interpreter"):
            run.replaces(RecursiveScriptModule, name, on_any_thread=True)(save_nothing)

    def _install_safetensors_writer(self) -> None:
        module: Any = importlib.import_module("safetensors.torch")
        names = {dtype: name for name, dtype in module._TYPES.items()}

        def write_sizes(original: object, tensors: dict[str, Tensor], file: Any, metadata: Any = None) -> None:
            header: dict[str, Any] = {"__metadata__": {**(metadata or {}), "metafx": "simulated"}}
            end = 0
            for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].element_size()):
                start, end = end, end + tensor.nbytes
                header[name] = {"dtype": names[tensor.dtype], "shape": tensor.shape, "data_offsets": [start, end]}
            text = json.dumps(header).encode()
            text += b" " * (-len(text) % 8)
            with open(file, "wb") as stream:
                self._note_saved(stream)
                stream.write(len(text).to_bytes(8, "little") + text)
                stream.truncate(8 + len(text) + end)  # a hole, which takes no space

        def refuse(*args: Any, **kwargs: Any) -> None:
            raise _core.Error("safetensors.torch.save returns the weights' bytes, and a simulation has none")

        # Its public functions may have been imported by name. They look these up at each call.
        self._run.replaces(module, "serialize_file", on_any_thread=True)(write_sizes)
        self._run.replaces(module, "serialize", on_any_thread=True)(refuse)
        for name in vars(module).keys() & {"_flatten", "_flatten_as_ptr"}:
            self._run.replaces(module, name, on_any_thread=True)(lambda original, tensors, *rest: tensors)

    def _remove_all(self) -> None:
        """A later run must not resume from one of these."""
        own = self._files.own
        before_model = own.keys() if self._made_before_model is None else self._made_before_model
        folders = set(own.values())
        for identity, entry in own.items():
            has_stand_ins = identity not in before_model and entry.endswith(_ARRAY_FILES)
            if not (identity in self._saved or has_stand_ins) or not os.path.isfile(entry):
                continue
            if self._files.identity(entry) == identity:
                os.remove(entry)
                folder = os.path.dirname(entry)
                if folder in folders and (os.path.basename(folder).startswith("checkpoint-") or not os.listdir(folder)):
                    shutil.rmtree(folder)
