"""What a program sees of the modelled GPU. To LibTorch, all its tensors are on the CPU."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from itertools import cycle
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorConverter
from torch.utils._pytree import tree_map_only

from . import _core, _subclasses
from ._run import Run
from ._tensors import bytes_of

_GPU = torch.device("cuda", 0)
_STREAMS_IN_POOL = 32


class _Event:
    """It keeps the host's time, as `time.time()` in the same program would."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._seconds = 0.0

    def record(self, stream: object = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end: "_Event") -> float:
        return 1000 * (end._seconds - self._seconds)

    def query(self) -> bool:
        return True

    def wait(self, stream: object = None) -> None: ...
    def synchronize(self) -> None: ...


class _Stream:
    """Its kernels start when their operands are ready, which is all that a program can have asked them to wait for."""

    device = _GPU

    def __init__(self, run: Run, current: list["_Stream"], number: int) -> None:
        self._run, self._current, self.cuda_stream = run, current, number

    def __enter__(self) -> "_Stream":
        self._current.append(self)
        self.choose()
        return self

    def __exit__(self, *error: object) -> None:
        self._current.pop()
        self._current[-1].choose()

    def choose(self) -> None:
        if self._run.is_here():
            self._current[-1] = self
            self._run.core.set_stream(self.cuda_stream)

    def record_event(self, event: _Event | None = None) -> _Event:
        event = event or _Event()
        event.record()
        return event

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False

    def wait_event(self, event: object) -> None: ...
    def wait_stream(self, stream: object) -> None: ...
    def synchronize(self) -> None: ...


def install(run: Run) -> None:
    for module in (torch.cuda, torch.accelerator):
        run.answers(module, "is_available", run.device.is_gpu)
        run.answers(module, "device_count", run.local_ranks if run.device.is_gpu else 0)
    # These would reach a real GPU, or wait for one to be ready.
    for name in ("_lazy_init", "init", "manual_seed", "manual_seed_all", "seed", "seed_all"):
        run.answers(torch.cuda, name)
    # `torch.tensor` then leaves the copy to a device to the dispatcher.
    run.callback(torch._C._set_only_lift_cpu_tensors, torch._C._only_lift_cpu_tensors())
    torch._C._set_only_lift_cpu_tensors(True)
    _install_moves(run)
    if run.device.is_gpu:
        _install_properties(run)
        _install_device(run)
        _install_streams(run)
        _install_memory(run)
    else:
        run.answers(torch.accelerator, "current_accelerator")


def _install_properties(run: Run) -> None:
    is_shown = True

    def shows_on_gpu(tensor: Tensor) -> bool:
        tensor = getattr(tensor, "_local_tensor", tensor)  # a DTensor is where its piece is
        return is_shown and (run.core.shows_on_gpu(tensor) or tensor in _subclasses.on_gpu)

    # Autograd ends the process if it meets a fake tensor of a GPU that is not there.
    @run.replaces(FakeTensorConverter, "from_real_tensor")
    def make_fake(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        nonlocal is_shown
        was_shown, is_shown = is_shown, False
        try:
            return original(*args, **kwargs)
        finally:
            is_shown = was_shown

    def on_gpu(name: str, answer: object) -> None:
        original = getattr(Tensor, name).__get__
        run.patch(Tensor, name, property(lambda tensor: answer if shows_on_gpu(tensor) else original(tensor)))

    on_gpu("device", _GPU)
    on_gpu("is_cuda", True)
    on_gpu("is_cpu", False)
    run.replaces(Tensor, "get_device")(lambda original, tensor: 0 if tensor.is_cuda else original(tensor))
    run.answers(Tensor, "record_stream")


def as_device(given: object) -> object:
    return torch.device("cuda", given) if type(given) is int else given


def _install_moves(run: Run) -> None:
    def on_host(tensor: Tensor) -> Tensor:
        return run.core.copy_to_host(tensor) if run.core.shows_on_gpu(tensor) else tensor

    @run.replaces(Tensor, "to")
    def to(original: Callable[..., Tensor], tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        target = args[0] if args else kwargs.get("device")
        if isinstance(target, Tensor):
            return to(original, tensor, target.device, target.dtype, *args[1:], **kwargs)
        target = as_device(target)
        if not isinstance(target, (str, torch.device)):
            return original(tensor, *args, **kwargs)
        kwargs.pop("device", None)
        if torch.device(target).type == "cpu":
            tensor = on_host(tensor)
        elif hasattr(tensor, "_local_tensor") and tensor.is_cuda and torch.device(target).type == "cuda":
            target = "cpu"  # where LibTorch takes a DTensor to be
        return original(tensor, target, *args[1:], **kwargs)

    run.replaces(Tensor, "is_pinned")(
        lambda original, tensor, *args: not _core.is_simulated(tensor) and original(tensor, *args)
    )

    # A bare number is that of a GPU, as in `model.to(local_rank)`.
    @run.replaces(torch._C._nn, "_parse_to")
    def parse_move(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        args = tuple(as_device(given) for given in args[:1]) + args[1:]
        return original(*args, **{name: as_device(given) for name, given in kwargs.items()})

    @run.replaces(Tensor, "cpu")
    def cpu(original: Callable[..., Tensor], tensor: Tensor, **kwargs: Any) -> Tensor:
        return original(on_host(tensor), **kwargs)

    @run.replaces(Tensor, "cuda")
    def cuda(original: object, tensor: Tensor, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
        return tensor.to(_GPU if device is None else device, **kwargs)

    @run.replaces(Tensor, "type")
    def type_(original: Callable[..., Any], tensor: Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        if dtype is None:
            name: str = original(tensor)
            return name.replace("torch.", "torch.cuda.") if run.core.shows_on_gpu(tensor) else name
        if isinstance(dtype, str) and dtype.startswith("torch.cuda."):
            dtype = getattr(torch.cuda, dtype.removeprefix("torch.cuda."))
        if getattr(dtype, "is_cuda", False):
            return tensor.to(_GPU, dtype.dtype)
        return original(tensor, dtype, *args, **kwargs)

    # `torch.load` moves whole storages.
    @run.replaces(torch.serialization, "default_restore_location")
    def restore(original: Callable[..., Any], storage: torch.UntypedStorage, location: str) -> Any:
        if not location.startswith("cuda") or not run.device.is_gpu:
            return original(storage, location)
        return bytes_of(storage).to(_GPU).untyped_storage()


def _install_device(run: Run) -> None:
    major, minor = divmod(run.device.compute_capability, 10)
    name = run.device.name
    properties = SimpleNamespace(
        name=name, major=major, minor=minor, total_memory=_capacity(run), multi_processor_count=run.device.processors
    )
    state = torch.zeros(16, dtype=torch.uint8, device="cpu")
    answers = {
        "current_device": 0,
        "get_device_name": name,
        "get_device_capability": (major, minor),
        "get_device_properties": properties,
        "is_tf32_supported": major >= 8,
        "is_current_stream_capturing": False,
        "_exchange_device": 0,
        "_maybe_exchange_device": 0,
        **dict.fromkeys(("set_device", "ipc_collect")),
    }
    for function, answer in answers.items():
        run.answers(torch.cuda, function, answer)
    for module in (torch.cuda, torch.cuda.random):
        run.answers(module, "get_rng_state", state)
        run.answers(module, "get_rng_state_all", [state])
        run.answers(module, "set_rng_state")
        run.answers(module, "set_rng_state_all")
    run.answers(torch.accelerator, "current_accelerator", torch.device("cuda"))
    run.answers(torch.accelerator, "current_device_index", 0)
    run.answers(torch.accelerator, "set_device_index")
    for module in (torch.cuda, torch.accelerator):
        run.replaces(module, "synchronize")(lambda *args, **kwargs: run.core.synchronize())

    @run.replaces(torch.cuda, "is_bf16_supported")
    def has_bfloat16(original: object, including_emulation: bool = True) -> bool:
        return including_emulation or major >= 8

    for function in ("range_push", "range_pop", "mark"):
        run.answers(torch.cuda.nvtx, function, 0)
    # A recurrent layer would hand its weights to the real cuDNN.
    run.answers(torch.backends.cudnn, "is_acceptable", False)
    run.patch(torch.cuda, "Event", _Event)
    run.patch(torch, "Generator", _host_generator(torch.Generator))

    @run.replaces(torch.cuda.CUDAGraph, "__new__")
    def refuse_graph(*args: Any, **kwargs: Any) -> None:
        raise _core.Error(
            "the program makes a CUDA graph, which is not modelled: turn that off, so that it runs eagerly"
        )

    @run.replaces(nn.DataParallel, "forward")
    def on_one_gpu(original: object, wrapper: "nn.DataParallel[nn.Module]", *args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree_map_only(Tensor, Tensor.cuda, (args, kwargs))
        return wrapper.module(*args, **kwargs)


def _install_streams(run: Run) -> None:
    current: list[_Stream] = []
    default = _Stream(run, current, 0)
    current.append(default)
    numbers = cycle(range(1, _STREAMS_IN_POOL + 1))

    class Stream(_Stream):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(run, current, next(numbers))

    run.patch(torch.cuda, "Stream", Stream)
    run.answers(torch.cuda, "default_stream", default)
    run.replaces(torch.cuda, "stream", on_any_thread=True)(lambda original, stream: stream or nullcontext())
    for module in (torch.cuda, torch.accelerator):
        run.replaces(module, "current_stream", on_any_thread=True)(lambda *args, **kwargs: current[-1])
        run.replaces(module, "set_stream", on_any_thread=True)(lambda original, stream: stream.choose())


def _host_generator(original: type[torch.Generator]) -> type:
    """A generator for the GPU is one for the host, as all tensors are."""

    class Meta(type(original)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, original)

        def __call__(cls, device: Any = "cpu") -> torch.Generator:
            return original(device if torch.Generator is original else "cpu")

    return Meta("Generator", (original,), {})


def _capacity(run: Run) -> int:
    return run.device.memory_bytes or 1 << 50


def _install_memory(run: Run) -> None:
    allocator = run.core.allocator()

    def statistics(original: object, *args: Any, **kwargs: Any) -> dict[str, Any]:
        allocated = {"current": allocator.allocated_bytes(), "peak": allocator.peak_allocated_bytes()}
        reserved = {"current": allocator.reserved_bytes(), "peak": allocator.peak_reserved_bytes()}
        kinds = {"allocated_bytes": allocated, "active_bytes": allocated, "reserved_bytes": reserved}
        counts = {"num_ooms": 0, "num_alloc_retries": allocator.retries()}
        return {kind: {"all": figures} for kind, figures in kinds.items()} | counts

    def summary(original: object, *args: Any, **kwargs: Any) -> str:
        return "\n".join(f"{name}: {figure}" for name, figure in torch.cuda.memory_stats().items())

    def free_and_total(original: object, *args: Any, **kwargs: Any) -> tuple[int, int]:
        return max(_capacity(run) - run.device.context_bytes - allocator.reserved_bytes(), 0), _capacity(run)

    def note_fraction(original: object, fraction: float, device: object = None) -> None:
        if fraction < 1 and run.is_here():
            run.core.assume(
                f"The program limits itself to {fraction:.0%} of the GPU, and the verdict is for all of it."
            )

    def replace(modules: tuple[Any, ...], name: str, function: Callable[..., Any]) -> None:
        for module in modules:
            run.replaces(module, name, on_any_thread=True)(function)

    cuda, accelerator = (torch.cuda, torch.cuda.memory), (torch.accelerator, torch.accelerator.memory)
    replace(cuda, "memory_stats_as_nested_dict", statistics)
    replace(cuda, "memory_summary", summary)
    replace(cuda, "mem_get_info", free_and_total)
    replace(cuda, "set_per_process_memory_fraction", note_fraction)
    for name in ("_record_memory_history", "_dump_snapshot"):
        run.answers(torch.cuda.memory, name)
    replace(accelerator, "memory_stats", lambda *args, **kwargs: torch.cuda.memory_stats())
    replace(accelerator, "get_memory_info", free_and_total)
    replace(cuda + accelerator, "empty_cache", lambda original: allocator.empty_cache())
    replace(cuda + accelerator, "reset_peak_memory_stats", lambda *args, **kwargs: allocator.reset_peaks())
    replace(cuda + accelerator, "reset_accumulated_memory_stats", lambda *args, **kwargs: None)
