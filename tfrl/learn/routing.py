"""How evenly a mixture's experts are used, and how often the sampler chose others than the learner does."""

import jax.numpy as jnp
from jaxtyping import Array

from tfrl.credit.pack import Entries
from tfrl.credit.tree import Tokens
from tfrl.model.architecture import Architecture
from tfrl.model.experts import Routes, mark

Sums = dict[str, Array]

_TOKENS, _COMPARED, _DIFFERENT = "experts/tokens", "experts/compared", "experts/different"


def zeros(architecture: Architecture) -> Sums:
    if not (architecture.experts and (layers := sum(layer.sparse for layer in architecture.stack))):
        return {}
    return {
        _TOKENS: jnp.zeros((layers, architecture.experts.count)),
        _COMPARED: jnp.zeros(()),
        _DIFFERENT: jnp.zeros(()),
    }


def add(sums: Sums, routes: Routes | None, tokens: Tokens, entries: Entries) -> Sums:
    """With those of one micro-batch."""
    if routes is None:
        return sums
    # Padding is a root without descendants.
    real = (tokens.position > 0) | (tokens.subtree_end > jnp.arange(tokens.ids.shape[1]) + 1)
    layer, compared = jnp.arange(len(routes))[:, None, None, None], entries.route > 0
    marks = jnp.take_along_axis(mark(routes, tokens.position), entries.source, axis=1)
    return sums | {
        _TOKENS: sums[_TOKENS].at[layer, routes].add(real[..., None].astype(jnp.float32)),
        _COMPARED: sums[_COMPARED] + compared.sum(),
        _DIFFERENT: sums[_DIFFERENT] + (compared & (marks != entries.route)).sum(),
    }


def summarize(sums: Sums) -> Sums:
    """With a step's metrics in place of these sums."""
    if _TOKENS not in sums:
        return sums
    load = sums[_TOKENS]
    return {name: value for name, value in sums.items() if name not in (_TOKENS, _COMPARED, _DIFFERENT)} | {
        "experts/max_load": (load.max(axis=1) * load.shape[1] / jnp.maximum(load.sum(axis=1), 1)).mean(),
        "experts/unused": (load == 0).mean(),
        "experts/route_mismatch": sums[_DIFFERENT] / jnp.maximum(sums[_COMPARED], 1),
    }
