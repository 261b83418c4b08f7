"""What PyTorch really does on the CPU: its kernels' FLOPs, and the memory that its allocator hands out."""

import gc
import math
from contextlib import contextmanager

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

MARK = "a step has ended"


def flops_of(name, args, result):
    if name in ("mm", "bmm", "mv", "dot", "vdot", "addmm", "baddbmm", "addmv", "addmm_", "addmv_"):
        left = args[1] if "add" in name else args[0]
        return 2 * result.numel() * left.shape[-1]
    if name == "convolution":
        image, weight, transposed = args[0], args[1], args[6]
        return 2 * (image if transposed else result).numel() * weight[0].numel()
    if name == "convolution_backward":
        gradient, image, weight, transposed, wanted = *args[:3], args[7], args[10]
        return 2 * (image if transposed else gradient).numel() * weight[0].numel() * (wanted[0] + wanted[1])
    if name.startswith("_scaled_dot_product"):
        query, key, value = args[1:4] if name.endswith("backward") else args[:3]
        products = 2 * math.prod(query.shape[:3]) * key.shape[2] * (query.shape[3] + value.shape[3])
        return 2 * products if name.endswith("backward") else products
    return 0


class Counter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.flops = [0]
        self.kernels = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if torch.is_inference_mode_enabled():
            with self:
                if (result := op.decompose(*args, **kwargs or {})) is not NotImplemented:
                    return result
        result = op(*args, **kwargs or {})
        self.kernels.add(op._schema.name)
        self.flops[-1] += flops_of(op.overloadpacket.__name__, args, result)
        return result


@contextmanager
def after_each_update(action):
    hook = register_optimizer_step_post_hook(lambda *_: action())
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        hook.remove()


def mark():
    with torch.profiler.record_function(MARK):
        pass


def peaks_between_kernels(events, kernels):
    """The highest sum of allocations at the end of an outermost kernel, for each stretch between two marks."""
    timeline = []
    pending = [(event, False) for event in events]
    while pending:
        event, in_kernel = pending.pop()
        if event.name == MARK:
            timeline.append((event.start_time_ns, "mark", 0))
        elif hasattr(event.extra_fields, "alloc_size"):
            timeline.append((event.start_time_ns, "allocation", event.extra_fields.alloc_size))
        elif event.name in kernels and not in_kernel:
            timeline.append((event.start_time_ns + event.duration_time_ns, "end", 0))
        pending += [(child, in_kernel or event.name in kernels) for child in event.children]
    alive, peaks = 0, [0]
    for _, kind, size in sorted(timeline):
        alive += size
        if kind == "end":
            peaks[-1] = max(peaks[-1], alive)
        elif kind == "mark":
            peaks.append(0)
    return peaks


def measure(prepare):
    """The FLOPs and the most new bytes of `prepare()()`: of each stretch up to an update, and of the rest."""
    counter = Counter()
    torch.manual_seed(0)
    run = prepare()
    with after_each_update(lambda: counter.flops.append(0)), counter:
        run()
    torch.manual_seed(0)
    run = prepare()
    with after_each_update(mark), torch.profiler.profile(profile_memory=True) as profiler:
        run()
    events = profiler.profiler.kineto_results.experimental_event_tree()
    return counter.flops, peaks_between_kernels(events, counter.kernels)


def bytes_of(*trees):
    storages = [leaf.untyped_storage() for leaf in tree_leaves(trees) if isinstance(leaf, torch.Tensor)]
    return sum({storage._cdata: storage.nbytes() for storage in storages}.values())


def sum_of(outputs):
    terms = [leaf.sum() for leaf in tree_leaves(outputs) if isinstance(leaf, torch.Tensor) and leaf.requires_grad]
    return sum(terms[1:], terms[0])


def real_step(build, loss=sum_of):
    """The FLOPs and the peak of the first step of `build()`, which gives a model and its arguments."""
    resident = []

    def prepare():
        model, args = build()
        resident.append(bytes_of(list(model.parameters()), list(model.buffers()), args))
        return lambda: loss(model(*args)).backward()

    (flops,), (peak,) = measure(prepare)
    return flops, resident[-1] + peak


def real_job(job):
    """The FLOPs and the peak of the last whole step of `job()`, or of all of it if it has no optimizer."""
    flops, peaks = measure(lambda: job)
    last = -2 if len(flops) > 1 else -1
    return flops[last], peaks[last]


def all_flops(figures):
    return sum(figures["flops"].values()) + figures["recompute_flops"] + figures["optimizer_flops"]


def assert_agrees(report, truth, tolerance=0.02):
    figures = report.to_dict()
    flops, peak = truth
    assert figures["uncounted_ops"] == []
    assert all_flops(figures) == flops, (all_flops(figures), flops)
    assert math.isclose(figures["memory"]["peak_bytes"], peak, rel_tol=tolerance), (figures["memory"], peak)
