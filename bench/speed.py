#!/usr/bin/env python3
"""The tables of docs/performance.md: `speed.py BUILD PEERS_PYTHON [peers|growth|compile...]`.

It runs inside the development environment. PEERS_PYTHON has PyTorch, torchvision and Transformers.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

BENCH = Path(__file__).resolve().parent
ONE_THREAD = {**os.environ, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
SIZES = [10_000, 100_000, 1_000_000]

# By the name of the figure: the work, its peer, and how many times faster it should be.
PEERS = {
    "llama_step": ("Llama-2-7B step, FLOPs and memory", "`FlopCounterMode`", 50),
    "resnet_peak": ("ResNet-50 step, peak memory", "`MemTracker`", 200),
    "resnet_joint": ("ResNet-50 joint graph", "`make_fx`", 400),
    "resnet_trace": ("ResNet-50 `symbolic_trace`", "`fx.symbolic_trace`, `ShapeProp`", 50),
    "resnet_shapes": ("ResNet-50 shape propagation", "`ShapeProp`", 5000),
    "llama_load": ("Loading Llama-2-7B's .pt2 file", "`torch.export.load`", 100),
    "llama_process": ("`metafx profile` of that file, whole process", "A script that loads and counts", 12),
}

Command = Sequence[str | Path]


def figures_of(command: Command) -> dict[str, float]:
    lines = subprocess.run(command, env=ONE_THREAD, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    return {name: float(figure) for name, figure in map(str.split, lines)}


def usage_of(command: Command, runs: int) -> tuple[float, float]:
    """The median CPU seconds of a process, and its most resident bytes."""
    usages = []
    for _ in range(runs):
        _, status, usage = os.wait4(subprocess.Popen(command, env=ONE_THREAD, stdout=subprocess.DEVNULL).pid, 0)
        if status != 0:
            sys.exit(f"{command[0]} failed")
        usages.append(usage)
    return statistics.median(u.ru_utime + u.ru_stime for u in usages), 1024 * max(u.ru_maxrss for u in usages)


def duration(seconds: float) -> str:
    unit, scale = next(
        (unit, scale) for unit, scale in (("s", 1), ("ms", 1e3), ("µs", 1e6), ("ns", 1e9)) if seconds * scale >= 1
    )
    return f"{seconds * scale:.3g} {unit}"


def print_table(heads: str, rows: Sequence[Sequence[str]]) -> None:
    columns = heads.split(", ")
    print("| " + " | ".join(columns) + " |\n|" + "---|" * len(columns))
    print(*("| " + " | ".join(row) + " |" for row in rows), "", sep="\n", flush=True)


def verdict(aim: str, is_met: bool) -> str:
    return aim if is_met else f"{aim}, **missed**"


def medians_of(rounds: Sequence[dict[str, float]]) -> dict[str, float]:
    return {name: statistics.median(figures[name] for figures in rounds) for name in rounds[0]}


def compare_with_peers(build: Path, python: Path) -> None:
    peers = [python, BENCH / "peers.py"]
    with tempfile.TemporaryDirectory() as folder:
        llama = Path(folder, "llama2_7b.pt2")
        subprocess.run([*peers, "export", llama], check=True)
        # In turns, so that a change in the machine's speed meets both alike.
        their_rounds, our_rounds = [], []
        for _ in range(3):
            their_rounds.append(figures_of([*peers, "time", llama]))
            our_rounds.append(figures_of([build / "bench/speed", llama]))
            their_rounds[-1]["llama_process"] = usage_of([*peers, "count", llama], 1)[0]
            our_rounds[-1]["llama_process"] = usage_of([build / "metafx", "profile", llama], 5)[0]
    theirs, ours = medians_of(their_rounds), medians_of(our_rounds)
    rows = []
    for name, (work, peer, aim) in PEERS.items():
        ratio = theirs[name] / ours[name]
        rows.append(
            [
                work,
                duration(ours[name]),
                peer,
                duration(theirs[name]),
                f"{ratio:,.0f}x",
                verdict(f"{aim:,}x", ratio >= aim),
            ]
        )
    print_table("Work, metafx, Peer, Its time, Ratio, Aim", rows)

    rows = []
    for name, work, count, most in (
        ("run_training", "A `GraphModule` of 1,000 tiny ops, each", 1000, 1.2),
        ("run_inference", "The same without gradients", 1000, 1.2),
        ("capture", "Capturing their step, each kernel", ours["capture_kernels"], 2),
    ):
        ratio = ours[name] / ours[name + "_eager"]
        times = [duration(ours[key] / count) for key in (name, name + "_eager")]
        rows.append([work, *times, f"{ratio:.2f}x", verdict(f"{most}x", ratio <= most)])
    print_table("Work, metafx, Eager C++, Ratio, Aim", rows)
    print(f"Llama's step has {ours['llama_kernels']:,.0f} kernels.")
    each = duration(ours["resnet_shapes"] / ours["resnet_nodes"])
    print(f"ResNet-50 has {ours['resnet_nodes']:.0f} nodes with its weights, and their shapes take {each} each.")
    print(f"With images that are 26 million times as large, its peak takes {duration(ours['resnet_peak_huge'])}.\n")


def measure_growth(build: Path, _python: Path) -> None:
    runs = [figures_of([build / "bench/growth", str(size)]) for size in SIZES]

    def worst_step(name: str) -> float:
        return max(runs[i + 1][name] / runs[i][name] for i in range(len(runs) - 1))

    rows = []
    for stage in (name for name in runs[0] if name + "_bytes" in runs[0]):
        growths = [
            f"{growth:.1f}x" + ("" if growth <= 12 else ", **missed**")
            for growth in map(worst_step, (stage, stage + "_bytes"))
        ]
        rows.append(
            [
                stage.capitalize(),
                *(duration(run[stage]) for run in runs),
                f"{runs[-1][stage + '_bytes'] / 1e6:,.0f} MB",
                *growths,
            ]
        )
    print_table("Stage, 10k nodes, 100k, 1M, Heap at 1M, Time per tenfold, Heap per tenfold", rows)
    print("Shape propagation allocates " + ", ".join(f"{run['shapes_allocations']:.0f}" for run in runs) + " times.\n")
    planners = figures_of([build / "bench/planner_growth"])
    names = sorted({name.rsplit("_", 1)[0] for name in planners})
    blocks = sorted({int(name.rsplit("_", 1)[1]) for name in planners})
    print_table(
        "Planner, " + ", ".join(f"{count} blocks" for count in blocks),
        [[name, *(duration(planners[f"{name}_{count}"]) for count in blocks)] for name in names],
    )


def measure_compiling(_build: Path, _python: Path) -> None:
    include = Path(os.environ["CONDA_PREFIX"], "include")
    compiler: Command = [
        "g++",
        "-std=c++20",
        "-O2",
        "-c",
        "-o",
        os.devnull,
        f"-I{BENCH.parent / 'include'}",
        f"-isystem{include}",
        f"-isystem{include / 'torch/csrc/api/include'}",
    ]
    core = usage_of([*compiler, BENCH / "compile/core.cpp"], 3)
    plain = usage_of([*compiler, BENCH / "compile/module.cpp"], 1)
    rows = [
        ("The core: trace, a pass, print", core, verdict("6 s and 500 MB", core[0] <= 6 and core[1] <= 500e6)),
        ("A `torch::nn` module, without metafx", plain, ""),
    ]
    for program, header, flags in (
        ("Its profile, with `<metafx/libtorch.hpp>`", "libtorch.hpp", []),
        (
            "With `<metafx/libtorch/profile.hpp>` and the op table apart",
            "libtorch/profile.hpp",
            ["-DMETAFX_EXTERN_OP_TABLE"],
        ),
    ):
        usage = usage_of([*compiler, f"-DPROFILE_HEADER=<metafx/{header}>", *flags, BENCH / "compile/module.cpp"], 1)
        rows.append((program, usage, f"{usage[0] / plain[0]:.1f}x; " + verdict("1.6x", usage[0] <= 1.6 * plain[0])))
    print_table(
        "Program, Time, Memory, Aim",
        [[name, duration(usage[0]), f"{usage[1] / 1e6:,.0f} MB", aim] for name, usage, aim in rows],
    )


PARTS: dict[str, Callable[[Path, Path], None]] = {
    "peers": compare_with_peers,
    "growth": measure_growth,
    "compile": measure_compiling,
}

if __name__ == "__main__":
    if not set(sys.argv[3:]) <= set(PARTS):
        sys.exit("the parts are " + ", ".join(PARTS))
    for part in sys.argv[3:] or PARTS:
        PARTS[part](Path(sys.argv[1]), Path(sys.argv[2]))
