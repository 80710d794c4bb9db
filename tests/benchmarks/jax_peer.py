"""JAX's side of bench.py: the work of programs/, on host devices. Prints seconds.

jax_peer.py matmul | stencil | training_step | llama | compile_llama | layout | indices
jax_peer.py reshard SHAPE FROM TO
jax_peer.py compile_step | run_step | step_text STEP    (the last prints its module)

A STEP is large or small, for examples/train_step.py, or one of those in flax_steps.py.
"""

import ast
import os
import runpy
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Spec = tuple[Any, ...]
Shape = tuple[int, ...]
BLOCKS: Spec = ("data", "model")


@dataclass
class Work:
    mesh: Mesh
    function: Callable[..., list[Any]]
    inputs: list[tuple[Shape, Spec]]
    outputs: list[Spec]

    def compile(self) -> Any:
        arguments = [
            jax.ShapeDtypeStruct(shape, jnp.float32, sharding=on(self.mesh, spec)) for shape, spec in self.inputs
        ]
        return (
            jax.jit(
                self.function,
                out_shardings=[on(self.mesh, spec) for spec in self.outputs],
            )
            .lower(*arguments)
            .compile()
        )

    def run_seconds(self) -> float:
        return run_seconds(self.compile())


def run_seconds(compiled: Any) -> float:
    random = np.random.default_rng(0)

    def argument(info: Any, sharding: Any) -> Any:
        return jax.device_put((random.random(info.shape, np.float32) * 2 - 1).astype(info.dtype), sharding)

    def once() -> float:
        # Anew for each run, since a step may donate them.
        arguments = jax.block_until_ready(jax.tree.map(argument, compiled.args_info[0], compiled.input_shardings[0]))
        return seconds(lambda: jax.block_until_ready(compiled(*arguments)))

    return statistics.median([once() for _ in range(11)][2:])


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def mesh_of(**sizes: int) -> Mesh:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", int(np.prod(list(sizes.values()))))
    return Mesh(np.array(jax.devices()).reshape(*sizes.values()), tuple(sizes))


def on(mesh: Mesh, spec: Spec) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(*spec))


def matmul() -> Work:
    return Work(
        mesh_of(data=2, model=4),
        lambda a, b: [a @ b],
        [((2048, 2048), BLOCKS)] * 2,
        [BLOCKS],
    )


def stencil() -> Work:
    def smooth(grid: Any) -> list[Any]:
        wide = jnp.pad(grid, 1)
        return [(wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:]) * 0.25]

    return Work(mesh_of(data=2, model=4), smooth, [((4096, 4096), BLOCKS)], [BLOCKS])


def training_step() -> Work:
    def step(x: Any, labels: Any, up: Any, down: Any) -> list[Any]:
        hidden = jnp.tanh((x @ up) * 0.1)
        error = (hidden @ down - labels) * 0.01
        hidden_error = (error @ down.T) * (1 - hidden * hidden) * 0.1
        return [
            up - 0.1 * (x.T @ hidden_error),
            down - 0.1 * (hidden.T @ error),
            jnp.mean(error * error),
        ]

    batch: tuple[Shape, Spec] = ((512, 1024), ("data",))
    inputs = [batch, batch, ((1024, 4096), BLOCKS), ((4096, 1024), BLOCKS[::-1])]
    return Work(mesh_of(data=2, model=4), step, inputs, [BLOCKS, BLOCKS[::-1], ()])


def llama(large: bool = False) -> Work:
    mesh = mesh_of(data=256, model=8) if large else mesh_of(data=2, model=4)
    layers, b, s, d, count, f = (80, 512, 4096, 8192, 64, 28672) if large else (1, 4, 512, 512, 8, 1536)
    columns: Spec = ("data" if large else None, "model")
    rows = columns[::-1]
    weights: list[tuple[Shape, Spec]] = [((d,), ())] * 2
    weights += [((d, d), columns)] * 3 + [((d, d), rows)] + [((d, f), columns)] * 2 + [((f, d), rows)]

    def normed(h: Any, scale: Any) -> Any:
        return h * jax.lax.rsqrt(jnp.mean(h * h, axis=-1, keepdims=True) + 1e-6) * scale

    def heads(h: Any, w: Any) -> Any:
        return jax.lax.with_sharding_constraint((h @ w).reshape(b, s, count, -1), on(mesh, ("data", None, "model")))

    def model(h: Any, *all_weights: Any) -> list[Any]:
        for first in range(0, len(all_weights), len(weights)):
            gain1, gain2, q, k, v, merge, gate, widen, narrow = all_weights[first : first + len(weights)]
            n = normed(h, gain1)
            scores = jnp.einsum("bshk,bthk->bhst", heads(n, q), heads(n, k)) * 0.025
            causal = jax.lax.broadcasted_iota("int32", (s, s), 0) >= jax.lax.broadcasted_iota("int32", (s, s), 1)
            mixed = jnp.einsum(
                "bhst,bthk->bshk",
                jax.nn.softmax(jnp.where(causal, scores, -1e9)),
                heads(n, v),
            )
            h = jax.lax.with_sharding_constraint(h + mixed.reshape(b, s, d) @ merge, on(mesh, BLOCKS))
            n = normed(h, gain2)
            h = h + (jax.nn.silu(n @ gate) * (n @ widen)) @ narrow
        return [h]

    return Work(mesh, model, [((b, s, d), BLOCKS), *weights * layers], [BLOCKS])


def reshard(shape: str, source: str, target: str) -> Work:
    def spec(text: str) -> Spec:
        return tuple(ast.literal_eval(f"[{text[2:-1]}]"))

    sizes = tuple(map(int, shape.split(",")))
    return Work(mesh_of(x=4, y=2), lambda a: [a], [(sizes, spec(source))], [spec(target)])


def lowered_step(name: str) -> Any:
    if name in ("large", "small"):
        return example_step(name)
    import flax_steps  # only these steps need Flax

    return flax_steps.lowered_step(name, mesh_of)


def example_step(size: str) -> Any:
    """The example's training step: as wide and deep as a 70B model, or small enough to run."""
    lower = runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples/train_step.py"))["lower"]
    names = ("LAYERS", "VOCABULARY", "WIDTH", "HEADS", "BATCH", "SEQUENCE")
    sizes = (80, 131072, 8192, 64, 256, 4096) if size == "large" else (2, 2048, 512, 8, 8, 128)
    mesh = mesh_of(fsdp=64, tensor=4) if size == "large" else mesh_of(fsdp=4, tensor=2)
    lower.__globals__.update(zip(names, sizes, strict=True), MESH=mesh)
    return lower()


def index_seconds() -> float:
    """Indices and replica ids. A shape that JAX has not seen defeats its caches."""
    from jax._src.sharding_impls import device_replica_id_map  # private, so only this race depends on it

    sharding = on(mesh_of(x=256, y=8), ("x", "y"))

    def once(columns: int) -> float:
        return seconds(lambda: device_replica_id_map(sharding, (2048, columns)))

    return statistics.median(once(2048 + 8 * i) for i in range(15))


def measure(name: str, *arguments: str) -> object:
    if name == "layout":
        return on(mesh_of(x=256, y=8), ("x", "y")).devices_indices_map((2048, 2048))
    if name == "indices":
        return index_seconds()
    if name == "compile_llama":
        return seconds(llama(large=True).compile)
    if name == "step_text":
        return lowered_step(*arguments).as_text(debug_info=True)
    if name == "compile_step":
        return seconds(lowered_step(*arguments).compile)
    if name == "run_step":
        return run_seconds(lowered_step(*arguments).compile())
    works: list[Callable[..., Work]] = [matmul, stencil, training_step, llama, reshard]
    return {work.__name__: work for work in works}[name](*arguments).run_seconds()


if __name__ == "__main__":
    print(measure(*sys.argv[1:]), flush=True)
    os._exit(0)  # shutting thousands of devices down takes seconds, and is no part of the work
