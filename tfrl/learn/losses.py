"""The losses, for each entry. They see arrays with the vocabulary first, and never a model."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int


def logprob(
    logits: Float[Array, "vocab ..."], target: Int[Array, "*entries"], temperature: ArrayLike = 1.0
) -> Float[Array, "*entries"]:
    """The log-probability of each target. Its negative is the cross-entropy.

    The target's logit is read before any arithmetic. That keeps XLA from fusing the product that made the logits with
    the softmax's reductions, which on a CPU more than halves its speed.
    """
    cold = 1 / jnp.broadcast_to(temperature, target.shape)
    return _pick(logits, target) * cold - jax.nn.logsumexp(logits * cold, axis=0)


@jax.custom_jvp
def _pick(logits: Float[Array, "vocab ..."], target: Int[Array, "*entries"]) -> Float[Array, "*entries"]:
    return jnp.take_along_axis(logits, target[None], axis=0)[0]


@_pick.defjvp
def _pick_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """Its transpose is a selection, which fuses with the softmax's gradient. That of a gather is a scatter."""
    logits, target = primals
    chosen = jax.lax.broadcasted_iota(target.dtype, logits.shape, 0) == target
    return _pick(logits, target), jnp.where(chosen, tangents[0], 0).sum(axis=0)


def clipped_policy_gradient(
    log_ratio: Float[Array, "*entries"], advantage: Float[Array, "*entries"], low: float, high: float
) -> Float[Array, "*entries"]:
    """PPO's surrogate (arXiv 1707.06347), for the log of the trainer's probability over the sampler's.

    The gradient stops once the ratio has left [1 - low, 1 + high] in the direction that the advantage favours.
    """
    ratio = jnp.exp(log_ratio)
    return -advantage * jnp.where(advantage > 0, jnp.minimum(ratio, 1 + high), jnp.maximum(ratio, 1 - low))


def is_clipped(
    log_ratio: Float[Array, "*entries"], advantage: Float[Array, "*entries"], low: float, high: float
) -> Array:
    """Where `clipped_policy_gradient` has stopped the gradient."""
    ratio = jnp.exp(log_ratio)
    return ((advantage > 0) & (ratio > 1 + high)) | ((advantage < 0) & (ratio < 1 - low))


def kl(p: Float[Array, "vocab ..."], q: Float[Array, "vocab ..."]) -> Float[Array, "*entries"]:
    """KL(p || q) between log-probabilities, exact over the vocabulary.

    With the teacher as `p` (forward), the gradient does not vanish for a token that the student never tries. With the
    student as `p` (reverse), the student settles on one of the teacher's modes.
    """
    # As a product: on a CPU, a sum that is fused with its terms is several times slower.
    return jnp.tensordot(jnp.ones(len(p), p.dtype), jnp.exp(p) * (p - q), 1, precision="highest")
