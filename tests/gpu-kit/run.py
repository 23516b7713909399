#!/usr/bin/env python3
"""Test and time Soklyn on this machine's first NVIDIA GPU, and write one report.

It needs the NVIDIA driver and NVRTC. It also uses compute-sanitizer, and the PyTorch and JAX of the Python that runs
it, where they are installed. Each part has a share of the time, and the report names whatever was skipped or cut short.
"""

from __future__ import annotations

import argparse
import contextlib
import gzip
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

KIT = Path(__file__).resolve().parent
SPEED = str(KIT / "bin" / "speed")
PRECISIONS = ("f32", "bf16")
TILES = ("32x32", "64x64", "128x128", "64x128", "128x64", "16x32", "64x64x1", "64x64x4", "32x32x4")
# Every tile compiles its own kernels, so the sweep keeps to a few workloads unless others are named.
SWEPT = ("policy", "classifier", "wide", "convnet")
# The tests that each of compute-sanitizer's tools runs. The slower two get those that use shared memory most.
SHARED_MEMORY_TESTS = ["cuda::spread", "cuda::chain", "cuda::product_sizes", "cuda::reduced_precision_products"]
SANITIZED = {"memcheck": ["cuda::"], "racecheck": SHARED_MEMORY_TESTS, "synccheck": SHARED_MEMORY_TESTS}
OUT_OF_TIME = "cut short"
PASSED = "passed"

Row = dict[str, Any]


@dataclass
class Outcome:
    """How a command ended, and what it printed."""

    verdict: str
    output: str

    def rows(self) -> list[Row]:
        return [json.loads(line) for line in self.output.splitlines() if line.startswith("{") and line.endswith("}")]


@dataclass
class Report:
    """The text so far. The file is rewritten after each addition, so an interrupted run leaves one too."""

    path: Path
    summary: list[list[str]] = field(default_factory=list)
    sections: list[str] = field(default_factory=list)

    def add(self, title: str, verdict: str, text: str = "") -> None:
        print(f"{title}: {verdict}", flush=True)
        self.summary.append([title, verdict])
        if text:
            self.sections.append(f"## {title}\n\n{text}")
        head = f"# Soklyn's GPU report\n\nBuild: {(KIT / 'VERSION').read_text().strip()}."
        if os.environ.get("SOKLYN_GPU_SIM"):
            head += " **This ran on the simulator, so its times say nothing of any GPU.**"
        parts = [head, table(["part", "result"], self.summary), *self.sections]
        self.path.write_text("\n\n".join(parts) + "\n", encoding="utf-8")

    def add_output(self, title: str, outcome: Outcome, last_lines: int = 150) -> None:
        text = "\n".join(outcome.output.strip().splitlines()[-last_lines:])
        self.add(title, outcome.verdict, f"```text\n{text}\n```" if text else "")


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def run(command: list[str], deadline: float, **variables: str) -> Outcome:
    """Run a command on the GPU, and stop it and its children at the deadline."""
    if time.monotonic() >= deadline:
        return Outcome(OUT_OF_TIME, "")
    environment = {**os.environ, "SOKLYN_DEVICE": "cuda", **variables}
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
        except OSError as error:
            return Outcome("FAILED", str(error))
        try:
            verdict = "FAILED" if process.wait(deadline - time.monotonic()) else PASSED
        except subprocess.TimeoutExpired:
            verdict = OUT_OF_TIME
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        return Outcome(verdict, log.read().decode(errors="replace"))


def share(deadline: float, tasks_left: int) -> float:
    """The deadline of the next of some equal tasks. What it leaves unused goes to the others."""
    now = time.monotonic()
    return now + (deadline - now) / tasks_left


def worst(outcomes: list[Outcome]) -> str:
    return next((bad for bad in ("FAILED", OUT_OF_TIME) if any(each.verdict == bad for each in outcomes)), PASSED)


def timing(args: argparse.Namespace) -> list[str]:
    return ["--rounds", "1", "--seconds", "0"] if args.quick else ["--rounds", "3", "--seconds", "0.03"]


@contextlib.contextmanager
def unpacked(test: str, report: Report) -> Iterator[str]:
    """The executable of a test binary. It lies beside the report, since /tmp may forbid executing."""
    with tempfile.TemporaryDirectory(dir=report.path.resolve().parent) as folder:
        executable = Path(folder) / test
        executable.write_bytes(gzip.decompress((KIT / "tests" / f"{test}.gz").read_bytes()))
        executable.chmod(0o755)
        yield str(executable)


def check_machine(report: Report, _: argparse.Namespace, deadline: float) -> None:
    if shutil.which("nvidia-smi"):
        query = "--query-gpu=name,compute_cap,driver_version,memory.total,clocks.max.sm"
        report.add_output("nvidia-smi", run(["nvidia-smi", query, "--format=csv"], deadline))
    # An OpenCL driver's first compilations are slow, and this report is about CUDA.
    report.add_output("doctor", run([str(KIT / "bin" / "doctor"), "cuda"], deadline))


def run_tests(report: Report, args: argparse.Namespace, deadline: float) -> None:
    # A fault in a kernel shows most clearly in the kernels' own tests.
    names = [path.stem for path in (KIT / "tests").iterdir()]
    for name in sorted(names, key=lambda name: (name != "kernels", name)):
        # The rest of the host's tests read the simulator's counters.
        chosen = ["uploads::"] if name == "cuda" else args.tests
        with unpacked(name, report) as binary:
            outcome = run([binary, "--ignored", "--quiet", *chosen], deadline)
        report.add_output(f"device tests: {name}", outcome, 2 if outcome.verdict == PASSED else 150)


def run_sanitizer(report: Report, _: argparse.Namespace, deadline: float) -> None:
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [os.environ.get("PATH", ""), *(f"{toolkit}/bin" for toolkit in toolkits if toolkit)]
    sanitizer = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
    if not sanitizer:
        report.add("compute-sanitizer", "skipped: it is not installed (it comes with the CUDA toolkit)")
        return
    for done, (tool, tests) in enumerate(SANITIZED.items()):
        with unpacked("kernels", report) as binary:
            command = [sanitizer, "--tool", tool, "--error-exitcode", "1", binary, "--ignored", "--quiet", *tests]
            outcome = run(command, share(deadline, len(SANITIZED) - done))
        report.add_output(f"compute-sanitizer: {tool}", outcome, 3 if outcome.verdict == PASSED else 150)


def time_kernels(report: Report, args: argparse.Namespace, deadline: float) -> None:
    for done, precision in enumerate(PRECISIONS):
        command = [SPEED, "--kernels", "--precision", precision, *timing(args), *args.workloads]
        report.add_output(f"steps and kernels in {precision}", run(command, share(deadline, 2 - done)), 1000)
    report.add_output("start with a warm cache", run([SPEED, *timing(args), *args.workloads], deadline))


def sweep_tiles(report: Report, args: argparse.Namespace, deadline: float) -> None:
    """For each precision, a table of every product's time under each tile. A tile that does not fit changes nothing."""
    for done, precision in enumerate(PRECISIONS):
        command = [SPEED, "--json", "--kernels", "--precision", precision, *timing(args), *(args.workloads or SWEPT)]
        end = share(deadline, 2 - done)
        outcomes = {tile: run(command, end, SOKLYN_TILE=tile) for tile in ["", *args.tiles]}
        times: dict[str, dict[str, str]] = {}
        for tile, outcome in outcomes.items():
            for row in outcome.rows():
                times.setdefault(f"**{row['workload']}**", {})[tile] = f"{row['us']:.1f}" if "us" in row else "failed"
                for number, kernel in enumerate(row.get("kernels", []), 1):
                    if kernel["kernel"].startswith(("product", "convolution")):
                        name = f"{row['workload']} {number}: {kernel['kernel'].split(':')[0]}"
                        times.setdefault(name, {})[tile] = f"{kernel['us']:.1f}"
        cells = [[name, *(by_tile.get(tile, "") for tile in outcomes)] for name, by_tile in times.items()]
        text = table(["µs", "the planner's", *args.tiles], cells)
        report.add(f"tiles in {precision}", worst(list(outcomes.values())), text)


def compare_peers(report: Report, args: argparse.Namespace, deadline: float) -> None:
    """The peers that start at once come first, so that those that compile for long cannot crowd them out."""
    if not importlib.util.find_spec("torch"):
        report.add("peers", "skipped: this Python has no PyTorch (see benches/requirements.txt)")
        return
    compiled = ["torch-compile", "torch-compile-graph", *(["jax"] if importlib.util.find_spec("jax") else [])]
    turns = [(peers, precision) for peers in (["torch", "torch-graph"], compiled) for precision in PRECISIONS]
    for done, (peers, precision) in enumerate(turns):
        with tempfile.TemporaryDirectory() as folder:
            results = Path(folder) / "rows.json"
            command = [sys.executable, "-B", str(KIT / "benches" / "compare.py"), "--device", "cuda"]
            command += ["--binary", SPEED, "--dtype", precision, "--json", str(results)]
            command += [*timing(args)[2:], "--rounds", "1", *(f"--peer={peer}" for peer in peers), *args.workloads]
            # JAX would otherwise take most of the GPU's memory from the others.
            outcome = run(command, share(deadline, len(turns) - done), XLA_PYTHON_CLIENT_PREALLOCATE="false")
            if outcome.verdict == OUT_OF_TIME and results.exists():
                outcome.output = results.read_text()
            elif outcome.verdict == PASSED and '"error"' in results.read_text():
                outcome.verdict = "incomplete: a peer failed"
        report.add_output(f"beside {', '.join(peers)} in {precision}", outcome)


# Each part, and its share of the time. What one leaves unused goes to the next.
PARTS: dict[str, tuple[Callable[[Report, argparse.Namespace, float], None], int]] = {
    "machine": (check_machine, 8),
    "tests": (run_tests, 20),
    "sanitizer": (run_sanitizer, 14),
    "kernels": (time_kernels, 12),
    "tiles": (sweep_tiles, 16),
    "peers": (compare_peers, 30),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="time only these; all by default")
    parser.add_argument("--minutes", type=float, default=7.8, help="the time for everything (7.8)")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--tests", nargs="+", default=["cuda::"], metavar="FILTER", help="only these device tests")
    parser.add_argument("--tiles", nargs="+", default=TILES, metavar="TILE", help="values of SOKLYN_TILE to sweep")
    parser.add_argument("--quick", action="store_true", help="time single steps, as for the simulator")
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"), metavar="FILE")
    args = parser.parse_args()

    report, start = Report(args.report), time.monotonic()
    chosen, deadline = [part for name, part in PARTS.items() if name in args.parts], start
    for part, weight in chosen:
        deadline += 60 * args.minutes * weight / sum(weight for _, weight in chosen)
        part(report, args, deadline)
    report.add("time taken", f"{time.monotonic() - start:.0f} s")
    print(f"the report is {args.report}")
    sys.exit(any(verdict == "FAILED" for _, verdict in report.summary))


if __name__ == "__main__":
    main()
