"""Times meshard beside its peers, in turns, and prints the results as Markdown tables.

JAX is timed where the Python that runs this has it, with Flax and Optax. Execution is timed with --isolate, so
that on both sides every device has its own memory and does its own work.
"""

import argparse
import ctypes
import importlib.metadata
import importlib.util
import json
import mmap
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
MIB = 2**20
HAS_JAX = importlib.util.find_spec("jax") is not None
LARGE_LLAMA = "DATA=256 MODEL=8 FSDP=1 B=512 S=4096 D=8192 HEADS=64 F=28672"
# Each with the MiB that its targets hold, over all devices.
RESHARDS = [
    ("All-to-all, 256 MiB", 256, "8192,8192", "P(('x', 'y'))", "P(None, ('x', 'y'))"),
    ("Swapping two axes, 256 MiB", 256, "8192,8192", "P('x', 'y')", "P('y', 'x')"),
    ("All-gather of 64 MiB to 8 devices", 512, "4096,4096", "P('x', 'y')", "P()"),
    (
        "A reshard that XLA rematerializes, 128 MiB",
        128,
        "256,256,512",
        "P('y', None, 'x')",
        "P(None, ('x', 'y'))",
    ),
]
PROGRAMS = [
    ("Matmul, 2048x2048", "matmul"),
    ("Training step", "training_step"),
    ("Llama block", "llama"),
    ("Stencil with halos, 4096x4096", "stencil"),
]

EXPORTED_STEPS = [
    ("examples/train_step.py", "small"),
    ("A decoder with FSDP, `data=4,model=2`", "decoder_fsdp"),
    ("A decoder with dropout, `data=2,model=4`", "decoder_dropout"),
    ("ResNet, `data=8`", "resnet"),
]
SEARCHED_STEPS = [
    ("examples/train_step.py: 80 scanned layers of width 8,192 on 256 devices", "large", 256),
    ("A Flax decoder with Adam: 32 unrolled layers of width 4,096 on 64 devices", "decoder_7b", 64),
]

Timer = Callable[[], float]
Rows = Iterator[Sequence[str]]


@dataclass
class Cost:
    seconds: float
    peak_bytes: int


def output(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def wall_seconds(*command: object, runs: int = 5) -> float:
    """The median, of whole processes."""

    def once() -> float:
        start = time.perf_counter()
        subprocess.run(
            list(map(str, command)),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            check=True,
        )
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(runs))


def cost(*command: object) -> Cost:
    """GNU time starts the command, since a child's peak memory includes its parent's."""
    with tempfile.NamedTemporaryFile("r") as report:
        wall_seconds("time", "-f", "%M", "-o", report.name, *command, runs=1)
        return Cost(wall_seconds(*command), 1024 * int(report.read()))


def jax_seconds(*arguments: str) -> float:
    return float(output(sys.executable, "-B", HERE / "jax_peer.py", *arguments))


def memcpy_seconds(size: int) -> float:
    """The C library's, between pages that are already touched and huge, with an equal piece for each core."""
    buffers = [mmap.mmap(-1, size, mmap.MAP_PRIVATE) for _ in range(2)]
    for buffer in buffers:
        buffer.madvise(mmap.MADV_HUGEPAGE)
    source, target = (ctypes.addressof(ctypes.c_char.from_buffer(buffer)) for buffer in buffers)
    ctypes.memset(source, 1, size)
    cores = len(os.sched_getaffinity(0))
    piece = size // cores
    with ThreadPoolExecutor(cores) as pool:

        def once() -> float:
            start = time.perf_counter()
            list(pool.map(lambda at: ctypes.memmove(target + at, source + at, piece), range(0, cores * piece, piece)))
            return time.perf_counter() - start

        return statistics.median([once() for _ in range(10)][1:])


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 0.9995e-3 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def reshard_program(shape: str, source: str, target: str) -> str:
    return f"mesh m(x=4, y=2); input a: f32[{shape}] sharded {source}; output a sharded {target}"


@dataclass
class Bench:
    build: Path
    scratch: Path
    turns: int
    own_modules: list[Path]

    @property
    def meshard(self) -> Path:
        return self.build / "meshard"

    def execute_seconds(self, *program: object) -> float:
        flags = ["--backend", "cpu", "--isolate", "--repeat", "9", "--format", "json"]
        return float(json.loads(output(self.meshard, "run", *program, *flags))["execute_seconds"])

    def google(self, name: str, *flags: str) -> dict[str, float]:
        """Seconds by benchmark; of repetitions, the median."""
        text = output(self.build / "tests/benchmarks" / name, "--benchmark_format=json", *flags)
        rows: list[dict[str, Any]] = json.loads(text)["benchmarks"]
        kept = (row for row in rows if row.get("aggregate_name", "median") == "median")
        return {row["run_name"].removesuffix("/real_time"): row["real_time"] * 1e-6 for row in kept}

    def google_seconds(self, name: str, pattern: str = ".") -> float:
        return next(iter(self.google(name, f"--benchmark_filter={pattern}").values()))

    def llama(self, command: str, layers: int) -> list[object]:
        sizes = [f"-D{size}" for size in [f"LAYERS={layers}", *LARGE_LLAMA.split()]]
        return [self.meshard, command, HERE / "programs/llama.shard", *sizes]

    def module(self, step: str) -> Path:
        path = self.scratch / f"{step}.mlir"
        if not path.exists():
            path.write_text(output(sys.executable, "-B", HERE / "jax_peer.py", "step_text", step))
        return path

    def race(self, title: str, peer: str, theirs: Timer, ours: Timer) -> list[str]:
        """The turn with the median ratio."""
        if peer == "JAX" and not HAS_JAX:
            return [
                title,
                duration(statistics.median(ours() for _ in range(self.turns))),
                "no JAX",
                "",
            ]
        pairs = sorted(
            ((theirs(), ours()) for _ in range(self.turns)),
            key=lambda pair: pair[0] / pair[1],
        )
        their_time, our_time = pairs[len(pairs) // 2]
        ratio = their_time / our_time
        return [
            title,
            duration(our_time),
            f"{peer}, {duration(their_time)}",
            f"{ratio:.{0 if ratio >= 100 else 2}f}x",
        ]

    def planning(self) -> Rows:
        yield ["Planning", "meshard", "Peer", "Speed"]
        layout = [
            self.meshard,
            "layout",
            "2048x2048",
            "P('x', 'y')",
            "--mesh",
            "x=256,y=8",
            "--format",
            "json",
        ]
        yield self.race(
            "Index map of 2,048 devices, from a cold process",
            "JAX",
            partial(
                wall_seconds,
                sys.executable,
                "-B",
                HERE / "jax_peer.py",
                "layout",
                runs=1,
            ),
            partial(wall_seconds, *layout, runs=15),
        )
        yield self.race(
            "Its indices and replica ids within a process, uncached",
            "JAX",
            partial(jax_seconds, "indices"),
            partial(
                self.google_seconds,
                "layout_benchmark",
                "indices_uncached/x=256,y=8/P..x.,.y..[/]",
            ),
        )
        yield self.race(
            "80 Llama layers on 2,048 devices (JAX: tracing and compiling)",
            "JAX",
            partial(jax_seconds, "compile_llama"),
            partial(wall_seconds, *self.llama("plan", 80), "--format", "json"),
        )

    def execution(self) -> Rows:
        yield ["Execution, on 8 mesh devices", "meshard", "Peer", "Speed"]
        for title, written, *reshard in RESHARDS:
            ours = partial(self.execute_seconds, "-e", reshard_program(*reshard))
            yield self.race(title, "JAX", partial(jax_seconds, "reshard", *reshard), ours)
            yield self.race("The same", "memcpy", partial(memcpy_seconds, written * MIB), ours)
        for title, name in PROGRAMS:
            ours = partial(self.execute_seconds, HERE / f"programs/{name}.shard")
            yield self.race(title, "JAX", partial(jax_seconds, name), ours)
        yield self.race(
            "Matmul, 4096x4096",
            "BLIS unsharded",
            partial(self.google_seconds, "blis_benchmark"),
            partial(self.execute_seconds, HERE / "programs/matmul.shard", "-DN=4096"),
        )

    def modules(self) -> Rows:
        yield ["examples/train_step.py, from StableHLO", "meshard", "Peer", "Speed"]
        if not HAS_JAX:
            return
        yield self.race(
            "Planning 80 layers of width 8,192 on 256 devices (JAX: compiling)",
            "JAX",
            partial(jax_seconds, "compile_step", "large"),
            partial(wall_seconds, self.meshard, "plan", self.module("large"), "--format", "json"),
        )
        yield self.race(
            "Running 2 layers of width 512 on 8 devices",
            "JAX",
            partial(jax_seconds, "run_step", "small"),
            partial(self.execute_seconds, self.module("small")),
        )

    def search(self) -> Rows:
        yield ["Searching for h100, with `--fresh` (JAX: one compile)", "meshard", "Peer", "Speed"]
        for title, step, devices in SEARCHED_STEPS if HAS_JAX else []:
            flags = ["--fresh", "--hardware", "h100", "--device-count", devices]
            ours = partial(wall_seconds, self.meshard, "search", self.module(step), *flags, runs=3)
            yield self.race(title, "JAX", partial(jax_seconds, "compile_step", step), ours)

    def calls(self) -> Rows:
        yield ["A call that does next to nothing, on 8 devices", "meshard.jit", "jax.jit", "Speed"]
        if not HAS_JAX:
            return
        paths = [f"PATH={self.build}:{os.environ['PATH']}", f"PYTHONPATH={HERE.parents[1] / 'python'}"]
        for line in output("env", *paths, sys.executable, "-B", HERE / "call_overhead.py").splitlines():
            count, ours, theirs = json.loads(line)
            yield [f"Arguments: {count}", duration(ours), duration(theirs), f"{theirs / ours:.2f}x"]

    def export_figures(self, *module: Path) -> Any:
        return json.loads(output(sys.executable, "-B", HERE / "export_peer.py", self.meshard, *module))

    def export(self) -> Rows:
        yield ["Step, run by XLA", "Partitioned by", "Moved", "Collectives", "Memory per device", "Time", "Speed"]
        if not HAS_JAX:
            return
        steps = [(title, self.module(step)) for title, step in EXPORTED_STEPS]
        for name, module in steps + [(own.stem, own) for own in self.own_modules]:
            figures = self.export_figures(module)
            speed = f"{figures['xla']['seconds'] / figures['export']['seconds']:.2f}x"
            for title, who, row in ((name, "XLA", figures["xla"]), ("", "meshard", figures["export"])):
                sizes = [f"{row[key] / MIB:.1f} MiB" for key in ("bytes", "memory")]
                cells = [sizes[0], str(row["collectives"]), sizes[1], duration(row["seconds"])]
                yield [title, who, *cells, "" if title else speed]

    def export_bytes(self) -> Rows:
        yield ["The random programs, exported and compiled by XLA", "Result"]
        if not HAS_JAX:
            return
        figures = self.export_figures()
        yield [
            f"XLA's bytes over the export's: geometric mean of the {figures['moving']} in which both move something",
            f"{figures['ratio']:.2f}",
        ]
        yield ["Programs in which the export moves more", f"{figures['worse']} of {figures['programs']}"]

    def files(self) -> Rows:
        yield ["Files, in the page cache", "meshard", "Peer", "Speed"]
        model, copy, folder = (
            self.scratch / "model.safetensors",
            self.scratch / "copy",
            self.scratch / "tp4",
        )
        names = [f"w{i}" for i in range(16)]
        program = "mesh m(x=1)\n" + "".join(f"input {name}: f32[4096, 4096]; output {name}\n" for name in names)
        output(
            self.meshard,
            "run",
            "-e",
            program,
            *(f"--output={name}={model}" for name in names),
        )

        def written(*command: object) -> float:
            seconds = wall_seconds(*command, runs=1)
            copy.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            return seconds

        convert = partial(written, self.meshard, "convert", model, folder, "--mesh", "tp=4")
        plain = ["cp", "--reflink=never", model, copy]
        yield self.race("`convert` 1 GiB to 4 devices", "`cp`", partial(written, *plain), convert)
        yield self.race(
            "The same",
            "`cp` and `sync`",
            lambda: wall_seconds(*plain, runs=1) + written("sync", copy),
            convert,
        )

        log = (HERE.parent.parent / "examples/train.log").read_text()
        for kind, text in (("log", log), ("HLO dump", output(*self.llama("hlo", 80)))):
            path = self.scratch / "dump.txt"
            size = path.write_text(text * (1 + 50_000_000 // len(text)))
            seconds = wall_seconds(self.meshard, "explain", path, runs=3)
            yield [
                f"`explain` a {size / 1e6:.0f} MB {kind}",
                duration(seconds),
                "",
                f"{size / 1e6 / seconds:.0f} MB/s",
            ]

    def scale(self) -> Rows:
        yield ["At scale, as whole processes", "Time", "Peak memory"]
        reshard = ["reshard", "65536x65536", "--mesh", "x=256,y=256"]
        replicated = "mesh m(x=256, y=8); input a: f32[2048, 2048] sharded P(); output r sharded P() = a * 2"
        for title, arguments in (
            (
                "Plan an all-to-all on 65,536 devices",
                [*reshard, "P(('x', 'y'))", "P(None, ('x', 'y'))"],
            ),
            (
                "Plan an all-reduce on 65,536 devices",
                [*reshard, "P('x', unreduced={'y'})", "P('x')"],
            ),
            (
                "`layout` on 1,048,576 devices",
                ["layout", "65536x65536", "P('x', 'y')", "--mesh", "x=1024,y=1024"],
            ),
            (
                "Run a replicated 2048x2048 on 2,048 devices",
                ["run", "-e", replicated, "--backend", "cpu"],
            ),
        ):
            spent = cost(self.meshard, *arguments)
            yield [title, duration(spent.seconds), f"{spent.peak_bytes / MIB:.0f} MiB"]

    def growth(self) -> Rows:
        yield ["Ten times as many", "Time", "Peak memory"]

        def run(program: str) -> list[object]:
            return [self.meshard, "run", "-e", program, "--backend", "cpu", "--isolate"]

        layout = [
            self.meshard,
            "layout",
            "100000x1000",
            "P('x', 'y')",
            "--format",
            "json",
            "--mesh",
        ]
        ring = "mesh m(x={0}); input a: f32[{0}, 64] sharded P('x'); output r sharded P('x') = a + roll(a, 1, 0)"
        jobs: list[tuple[str, Callable[[int], list[object]]]] = [
            (
                "Statements: `plan` 80 and 800 layers",
                lambda n: self.llama("plan", 80 * n),
            ),
            (
                "Devices: `layout` as JSON on 100,000 and 1,000,000",
                lambda n: [*layout, f"x={100 * n},y=1000"],
            ),
            (
                "Devices: `run` a ring exchange on 5,000 and 50,000",
                lambda n: run(ring.format(5000 * n)),
            ),
            (
                "Bytes: `run` an all-to-all of 64 and 640 MiB",
                lambda n: run(reshard_program(f"{2048 * n},8192", *RESHARDS[0][3:])),
            ),
        ]
        for title, command in jobs:
            small, large = cost(*command(1)), cost(*command(10))
            before, after = small.peak_bytes / MIB, large.peak_bytes / MIB
            yield [
                title,
                f"{duration(small.seconds)} to {duration(large.seconds)}, {large.seconds / small.seconds:.1f}x",
                f"{before:.0f} to {after:.0f} MiB, {after / before:.1f}x",
            ]

    def layouts(self) -> Rows:
        by_case: dict[str, dict[str, float]] = {}
        for name, seconds in self.google("layout_benchmark", "--benchmark_min_time=0.05").items():
            benchmark, mesh, spec = name.split("/")
            by_case.setdefault(f"`{mesh}` `{spec}`", {})[benchmark.replace("_", " ")] = seconds
        yield ["Layouts of 2048x2048", *next(iter(by_case.values()))]
        for case, times in by_case.items():
            yield [case, *map(duration, times.values())]


def main() -> None:
    tables = ["planning", "execution", "modules", "search", "calls", "export", "export_bytes"]
    tables += ["files", "scale", "growth", "layouts"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"some of: {', '.join(tables)}")
    parser.add_argument(
        "--build",
        type=Path,
        default=HERE.parent.parent / "build",
        help="the build folder",
    )
    parser.add_argument("--turns", type=int, default=3, help="how often each race is run")
    parser.add_argument(
        "--module",
        type=Path,
        action="append",
        default=[],
        help="a step of your own for the export table, as StableHLO with Shardy's attributes",
    )
    options = parser.parse_args()
    if unknown := set(options.tables) - set(tables):
        parser.error(f"there is no table {unknown.pop()}; choose from {', '.join(tables)}")
    with tempfile.TemporaryDirectory(dir=options.build) as scratch:
        bench = Bench(options.build.resolve(), Path(scratch), max(1, options.turns), options.module)
        cpu = json.loads(output(bench.meshard, "devices", "--format", "json"))["backends"][0]
        peer = f"JAX {importlib.metadata.version('jax')}" if HAS_JAX else "JAX is not installed"
        device = cpu["devices"][0]
        print(f"{device['name']}, {device['detail']}; {cpu['versions']}; {peer}; load average {os.getloadavg()[0]:.1f}")
        for table in options.tables or tables:
            for number, row in enumerate(getattr(bench, table)()):
                line = f"| {' | '.join(row)} |"
                print(
                    f"\n{line}\n|{'---|' * len(row)}" if number == 0 else line,
                    flush=True,
                )


if __name__ == "__main__":
    main()
