"""Training steps of Flax models, with Adam, sharded as their users commonly shard them."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

OPTIMIZER = optax.adamw(1e-3)
Rule = Callable[[str], P]


class Decoder(nn.Module):
    """GPT-2's architecture, with its layers unrolled."""

    layers: int
    width: int
    vocabulary: int
    dropout: float

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        embedding = nn.Embed(self.vocabulary, self.width)
        drop = nn.Dropout(self.dropout, deterministic=False)
        x = drop(embedding(tokens) + nn.Embed(tokens.shape[1], self.width, name="places")(jnp.arange(tokens.shape[1])))
        for layer in range(self.layers):
            attend = nn.MultiHeadDotProductAttention(self.width // 64, dropout_rate=self.dropout, deterministic=False)
            x += drop(attend(nn.LayerNorm()(x), mask=nn.make_causal_mask(tokens)))
            hidden = nn.gelu(nn.Dense(4 * self.width, name=f"up_{layer}")(nn.LayerNorm()(x)))
            x += drop(nn.Dense(self.width, name=f"down_{layer}")(hidden))
        return embedding.attend(nn.LayerNorm()(x))


class ResNet(nn.Module):
    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        x = images
        for features in (32, 64, 128):
            x = nn.Conv(features, (3, 3), strides=2)(x)
            for _ in range(2):
                hidden = nn.relu(nn.BatchNorm(use_running_average=False)(nn.Conv(features, (3, 3))(x)))
                x = nn.relu(x + nn.BatchNorm(use_running_average=False)(nn.Conv(features, (3, 3))(hidden)))
        return nn.Dense(10)(x.mean((1, 2)))


def megatron(fsdp: str | None) -> Rule:
    """By the name of a weight, or of its optimizer's state. Only matrices are split."""
    specs = {
        "Embed_0/embedding": P("model", fsdp),
        "query/kernel": P(fsdp, "model"),
        "key/kernel": P(fsdp, "model"),
        "value/kernel": P(fsdp, "model"),
        "out/kernel": P("model", None, fsdp),
        "up/kernel": P(fsdp, "model"),
        "down/kernel": P("model", fsdp),
    }

    def rule(name: str) -> P:
        *_, module, weight = f"/{name}".split("/")
        return specs.get(f"{module}/{weight}", specs.get(f"{module.split('_')[0]}/{weight}", P()))

    return rule


def lower(model: nn.Module, mesh: Mesh, rule: Rule, inputs: jax.ShapeDtypeStruct) -> jax.stages.Lowered:
    def first_state(batch: jax.Array) -> dict[str, Any]:
        variables = model.init(jax.random.key(0), batch)
        return {"variables": variables, "optimizer": OPTIMIZER.init(variables["params"])}

    def step(state: dict[str, Any], batch: jax.Array, labels: jax.Array, seed: jax.Array) -> Any:
        def loss_of(params: Any) -> Any:
            variables = state["variables"] | {"params": params}
            logits, changed = model.apply(variables, batch, rngs=jax.random.key(seed), mutable="batch_stats")
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), changed

        params = state["variables"]["params"]
        (loss, changed), gradients = jax.value_and_grad(loss_of, has_aux=True)(params)
        updates, optimizer = OPTIMIZER.update(gradients, state["optimizer"], params)
        return {"variables": changed | {"params": optax.apply_updates(params, updates)}, "optimizer": optimizer}, loss

    def sharding(path: Any, _: object) -> NamedSharding:
        return NamedSharding(mesh, rule(jax.tree_util.keystr(path, simple=True, separator="/")))

    state = jax.eval_shape(first_state, inputs)
    shardings = jax.tree.map_with_path(sharding, state)
    by_batch, whole = NamedSharding(mesh, P("data")), NamedSharding(mesh, P())
    labels = jax.ShapeDtypeStruct(inputs.shape if inputs.dtype == jnp.int32 else inputs.shape[:1], jnp.int32)
    jitted = jax.jit(
        step, in_shardings=(shardings, by_batch, by_batch, whole), out_shardings=(shardings, whole), donate_argnums=0
    )
    return jitted.lower(state, inputs, labels, jax.ShapeDtypeStruct((), jnp.int32))


def lowered_step(name: str, mesh_of: Callable[..., Mesh]) -> jax.stages.Lowered:
    if name == "resnet":
        return lower(ResNet(), mesh_of(data=8), lambda _: P(), jax.ShapeDtypeStruct((64, 64, 64, 3), jnp.float32))
    if name == "decoder_7b":
        model, tokens = Decoder(32, 4096, 32768, dropout=0), jax.ShapeDtypeStruct((64, 1024), jnp.int32)
        return lower(model, mesh_of(data=16, model=4), megatron("data"), tokens)
    tokens = jax.ShapeDtypeStruct((8, 128), jnp.int32)
    if name == "decoder_fsdp":
        return lower(Decoder(4, 256, 2048, dropout=0), mesh_of(data=4, model=2), megatron("data"), tokens)
    return lower(Decoder(4, 256, 2048, dropout=0.1), mesh_of(data=2, model=4), megatron(None), tokens)
