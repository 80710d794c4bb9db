"""Times programs under meshard's CUDA back end and under XLA, on the same GPU and from the same StableHLO.

    python xla_benchmark.py MESHARD [NAME...]

It needs JAX with CUDA. Both sides are timed by the host, until the GPU has finished, and give the median of 15 runs.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # meshard needs the GPU's memory too

import jax
import jax.numpy as jnp

REPEATS = 15
ROWS, WIDTH = 32768, 4096


def f32(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def bf16(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.bfloat16)


def s32(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.int32)


def norm(x: jax.Array) -> jax.Array:
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + 1e-6)).astype(x.dtype)


def adam(weight: jax.Array, mean: jax.Array, variance: jax.Array, grad: jax.Array) -> tuple[jax.Array, ...]:
    mean, variance = 0.9 * mean + 0.1 * grad, 0.95 * variance + 0.05 * grad * grad
    return weight - 3e-4 * mean / (jnp.sqrt(jnp.abs(variance)) + 1e-8), mean, variance


def dropout(x: jax.Array, seed: jax.Array) -> jax.Array:
    return jnp.where(jax.random.bernoulli(jax.random.key(seed), 0.9, x.shape), x / 0.9, 0)


def scrambled(numbers: jax.Array, limit: int) -> jax.Array:
    """Indices spread over the whole range, whatever the two sides' inputs hold."""
    places = jnp.arange(numbers.size, dtype=jnp.uint32).reshape(numbers.shape)
    return ((numbers.astype(jnp.uint32) + places) * jnp.uint32(2654435761) >> 8).astype(jnp.int32) % limit


def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def layer(x: jax.Array, weights: dict[str, jax.Array]) -> tuple[jax.Array, None]:
    w = {name: (0.02 * weight).astype(x.dtype) for name, weight in weights.items()}
    q, k, v = jnp.einsum("bsd,tdhe->tbshe", norm(x), w["qkv"])
    x += jnp.einsum("bshe,hed->bsd", jax.nn.dot_product_attention(q, k, v, is_causal=True), w["out"])
    normed = norm(x)
    return x + (jax.nn.silu(normed @ w["gate"]) * (normed @ w["up"])) @ w["down"], None


def loss_of(params: dict[str, Any], tokens: jax.Array) -> jax.Array:
    table = (0.02 * params["embedding"]).astype(jnp.bfloat16)
    x, _ = jax.lax.scan(jax.checkpoint(layer), table[tokens[:, :-1]], params["layers"])
    logits = (norm(x) @ table.T).astype(jnp.float32)
    return -jnp.mean(jnp.take_along_axis(jax.nn.log_softmax(logits), tokens[:, 1:, None], -1))


def training_step(params: dict[str, Any], mean: Any, variance: Any, tokens: jax.Array) -> Any:
    loss, grads = jax.value_and_grad(loss_of)(params, scrambled(tokens, params["embedding"].shape[0]))
    return loss, jax.tree.map(adam, params, mean, variance, grads)


def transformer(layers: int, width: int, vocabulary: int, batch: int, sequence: int) -> tuple[Any, ...]:
    heads = width // 128
    weights = {
        "qkv": f32(layers, 3, width, heads, 128),
        "out": f32(layers, heads, 128, width),
        "gate": f32(layers, width, 4 * width),
        "up": f32(layers, width, 4 * width),
        "down": f32(layers, 4 * width, width),
    }
    params = {"embedding": f32(vocabulary, width), "layers": weights}
    return training_step, params, params, params, s32(batch, sequence + 1)


# Each is a function and its arguments.
PROGRAMS: dict[str, tuple[Any, ...]] = {
    "add": (jnp.add, f32(ROWS, WIDTH), f32(ROWS, WIDTH)),
    "gelu": (jax.nn.gelu, bf16(ROWS, WIDTH)),
    "adam": (adam, *[f32(ROWS // 2, WIDTH)] * 4),
    "dropout": (dropout, bf16(ROWS, WIDTH), s32()),
    "row_sums": (partial(jnp.sum, axis=1), f32(ROWS, WIDTH)),
    "column_sums": (partial(jnp.sum, axis=0), f32(ROWS, WIDTH)),
    "rms_norm": (norm, bf16(ROWS, WIDTH)),
    "softmax": (jax.nn.softmax, f32(ROWS, WIDTH)),
    "transpose": (jnp.transpose, bf16(ROWS, WIDTH)),
    "embedding": (lambda table, at: table[scrambled(at, ROWS)], bf16(ROWS, WIDTH), s32(ROWS)),
    "scatter_add": (lambda x, at: jnp.zeros_like(x).at[scrambled(at, ROWS)].add(x), f32(ROWS, WIDTH), s32(ROWS)),
    "argmax": (partial(jnp.argmax, axis=1), f32(ROWS, WIDTH)),
    "cumsum": (partial(jnp.cumsum, axis=1), f32(ROWS // 4, WIDTH)),
    "top_k": (partial(jax.lax.top_k, k=8), f32(ROWS, 256)),
    "sort": (jnp.sort, f32(1024, WIDTH)),
    "convolution": (convolve, bf16(64, 56, 56, 128), bf16(3, 3, 128, 128)),
    "small_step": transformer(layers=12, width=256, vocabulary=1024, batch=4, sequence=128),
    "training_step": transformer(layers=8, width=2048, vocabulary=32000, batch=8, sequence=1024),
}


def random_like(argument: jax.ShapeDtypeStruct) -> jax.Array:
    return jax.random.uniform(jax.random.key(0), argument.shape, minval=-1).astype(argument.dtype)


def xla_seconds(compiled: Callable[..., Any], arguments: tuple[Any, ...]) -> float:
    values = jax.tree.map(random_like, arguments)
    times = []
    for _ in range(REPEATS + 1):
        start = time.perf_counter()
        jax.block_until_ready(compiled(*values))
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def meshard_seconds(meshard: str, module: str) -> float:
    command = [meshard, "run", "-", "--backend", "cuda", "--repeat", str(REPEATS), "--format", "json"]
    done = subprocess.run(command, input=module, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return float(json.loads(done.stdout)["execute_seconds"])


def main(meshard: str, *names: str) -> None:
    print(f"{jax.devices('cuda')[0].device_kind}, JAX {jax.__version__}")
    for name in names or PROGRAMS:
        function, *arguments = PROGRAMS[name]
        lowered = jax.jit(function).lower(*arguments)
        ours = meshard_seconds(meshard, lowered.as_text())
        theirs = xla_seconds(lowered.compile(), tuple(arguments))
        print(
            f"  {name:14} XLA {theirs * 1e3:8.3f} ms   meshard {ours * 1e3:8.3f} ms   {theirs / ours:5.2f}x", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
