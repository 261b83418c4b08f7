#!/usr/bin/env python3
"""The tables of docs/performance.md: `speed.py BUILD [peers|search|eager|growth|compile...]`.

It runs inside the development environment.
"""

import contextlib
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

# By the name of the figure: the work and its peer.
PEERS = {
    "llama_step": ("Llama-2-7B step, FLOPs and memory", "`FlopCounterMode`"),
    "llama_again": ("That step again at other sizes, FLOPs and peak", "`FlopCounterMode`"),
    "resnet_peak": ("ResNet-50 step, peak memory", "`MemTracker`"),
    "resnet_again": ("That peak again at other batches", "`MemTracker`"),
    "resnet_joint": ("ResNet-50 joint graph", "`make_fx`"),
    "resnet_trace": ("ResNet-50 `symbolic_trace`", "`fx.symbolic_trace`, `ShapeProp`"),
    "resnet_shapes": ("ResNet-50 shape propagation", "`ShapeProp`"),
    "llama_load": ("Loading Llama-2-7B's .pt2 file", "`torch.export.load`"),
    "llama_process": ("`metafx profile` of that file, whole process", "A script that loads and counts"),
}

EXAMPLES = [
    ["train_classifier.py", "--model", "vit_l_16", "--batch-size", "128", "--amp"],
    ["finetune_lora.py"],
    ["generate.py"],
]

Command = Sequence[str | Path]


def figures_of(command: Command, **variables: str) -> dict[str, float]:
    environment = {**ONE_THREAD, **variables}
    lines = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    return {name: float(figure) for name, figure in map(str.split, lines)}


def usage_of(command: Command, runs: int, expected_status: int = 0) -> tuple[float, float]:
    """The median CPU seconds of a process, and its most resident bytes."""
    usages = []
    for _ in range(runs):
        _, status, usage = os.wait4(subprocess.Popen(command, env=ONE_THREAD, stdout=subprocess.DEVNULL).pid, 0)
        if os.waitstatus_to_exitcode(status) != expected_status:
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


def medians_of(rounds: Sequence[dict[str, float]]) -> dict[str, float]:
    return {name: statistics.median(figures[name] for figures in rounds) for name in rounds[0]}


def compare_with_peers(build: Path) -> None:
    peers: Command = [sys.executable, BENCH / "peers.py"]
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
    theirs |= {"llama_again": theirs["llama_step"], "resnet_again": theirs["resnet_peak"]}
    rows = [
        [work, duration(ours[name]), peer, duration(theirs[name]), f"{theirs[name] / ours[name]:,.0f}x"]
        for name, (work, peer) in PEERS.items()
    ]
    print_table("Work, metafx, Peer, Its time, Ratio", rows)

    rows = []
    for name, work, count in (
        ("run_training", "A `GraphModule` of 1,000 tiny ops, each", 1000),
        ("run_inference", "The same without gradients", 1000),
        ("capture", "Capturing their step, each kernel", ours["capture_kernels"]),
    ):
        times = [duration(ours[key] / count) for key in (name, name + "_eager")]
        rows.append([work, *times, f"{ours[name] / ours[name + '_eager']:.2f}x"])
    print_table("Work, metafx, Eager C++, Ratio", rows)
    print(f"Llama's step has {ours['llama_kernels']:,.0f} kernels.")
    print(f"For other sizes it was captured {ours['llama_captures']:.0f} times.")
    each = duration(ours["resnet_shapes"] / ours["resnet_nodes"])
    print(f"ResNet-50 has {ours['resnet_nodes']:.0f} nodes with its weights, and their shapes take {each} each.")
    print(f"With images that are 26 million times as large, its peak takes {duration(ours['resnet_peak_huge'])}.\n")


def measure_searches(build: Path) -> None:
    peers: Command = [sys.executable, BENCH / "peers.py"]
    # With the status that each ends with.
    calls = {
        "plan llama3_70b.pt2 --device h100 --gpus 64 --global-batch 512": 0,
        "plan llama3_70b.pt2 --budget 320GB": 0,
        "plan llama3_70b.pt2 --device h100": 1,
        "plan llama2-7b --device h100 --max-batch": 0,
        "sweep llama2-7b --device a100,h100 --batch 1..64 --length 1024,4096": 0,
        "profile llama3_70b.pt2 --device h100 --optimizer adamw --parallel fsdp=32,tp=8,pp=4 --micro-batches 16": 0,
    }
    command = build.resolve() / "metafx"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        subprocess.run([*peers, "export-large", "llama3_70b.pt2"], check=True)
        theirs = figures_of([*peers, "time-large", "llama3_70b.pt2"])["large_step"]
        rows = [
            [f"`metafx {call}`", duration(usage_of([command, *call.split()], 3, status)[0])]
            for call, status in calls.items()
        ]
    print_table("Call, Time", [*rows, ["One step of that 70B under `FlopCounterMode`", duration(theirs)]])


def compare_eager(build: Path) -> None:
    package = str(build.resolve() / "python")
    times = medians_of([figures_of([sys.executable, BENCH / "eager.py"], PYTHONPATH=package) for _ in range(3)])
    ours = times["metafx"]
    tools = {
        "metafx": '`metafx.profile` with `loss="sum"`',
        "metafx_default": "`metafx.profile` with no loss stated",
        "flop_counter": "`FlopCounterMode` on meta tensors",
        "mem_tracker": "`MemTracker` on fake tensors",
    }
    rows = [[tool, duration(times[name]), f"{times[name] / ours:.1f}x"] for name, tool in tools.items()]
    print_table("Tool, Time, Ratio", rows)

    rows = []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for script, *arguments in EXAMPLES:
            simulate = ["env", f"PYTHONPATH={package}", sys.executable, "-m", "metafx", "--device", "h100"]
            seconds, resident = usage_of([*simulate, BENCH.parent / "examples/python" / script, *arguments], 3)
            rows.append([f"`{' '.join([script, *arguments])}`", duration(seconds), f"{resident / 1e6:,.0f} MB"])
    print_table("Script, Time, Memory", rows)


def measure_growth(build: Path) -> None:
    runs = [figures_of([build / "bench/growth", str(size)]) for size in SIZES]

    def worst_step(name: str) -> float:
        return max(runs[i + 1][name] / runs[i][name] for i in range(len(runs) - 1))

    rows = []
    for stage in (name for name in runs[0] if name + "_bytes" in runs[0]):
        growths = [f"{growth:.1f}x" for growth in map(worst_step, (stage, stage + "_bytes"))]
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


def measure_compiling(_build: Path) -> None:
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
    module = BENCH / "compile/module.cpp"
    programs: dict[str, Command] = {"A `torch::nn` module, without metafx": [module]}
    for mode, flags in (("compiled mode", ["-DMETAFX_COMPILED"]), ("header-only", [])):
        for header in ("libtorch/profile.hpp", "libtorch.hpp"):
            programs[f"Its profile with `{header}`, {mode}"] = [*flags, f"-DPROFILE_HEADER=<metafx/{header}>", module]
    programs["The core (trace, a pass, print), header-only"] = [BENCH / "compile/core.cpp"]

    # In turns, so that a change in the machine's speed meets all alike.
    rounds = [{name: usage_of([*compiler, *arguments], 1) for name, arguments in programs.items()} for _ in range(3)]
    seconds = {name: statistics.median(usages[name][0] for usages in rounds) for name in programs}
    plain = next(iter(seconds.values()))
    rows = [
        [name, duration(time), f"{time / plain:.2f}x", f"{rounds[0][name][1] / 1e6:,.0f} MB"]
        for name, time in seconds.items()
    ]
    print_table("Program, Time, Ratio, Memory", rows)


PARTS: dict[str, Callable[[Path], None]] = {
    "peers": compare_with_peers,
    "search": measure_searches,
    "eager": compare_eager,
    "growth": measure_growth,
    "compile": measure_compiling,
}

if __name__ == "__main__":
    if not set(sys.argv[2:]) <= set(PARTS):
        sys.exit("the parts are " + ", ".join(PARTS))
    for part in sys.argv[2:] or PARTS:
        PARTS[part](Path(sys.argv[1]))
