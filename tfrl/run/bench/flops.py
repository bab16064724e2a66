"""Counts useful floating-point operations: none for padding, for recomputation, or for a prefix seen before."""

from collections.abc import Iterable

from tfrl.episode import Ids
from tfrl.model.architecture import Architecture


def forward_flops(architecture: Architecture, pairs: Iterable[tuple[Ids, Ids]]) -> int:
    """The matrix products of one forward pass that predicts each (context, action). A backward pass takes twice that.

    Each distinct token counts once, and attends to its ancestors and itself. Logits count only where they predict a
    token of an action.
    """
    nodes: dict[tuple[int, int], int] = {}
    visible = entries = 0
    for context, action in pairs:
        entries += len(action)
        node = -1
        for depth, token in enumerate(context + action[:-1], start=1):
            if (node, token) not in nodes:
                visible += depth
            node = nodes.setdefault((node, token), len(nodes))

    a = architecture
    queries, keys = a.heads * a.head_dim, a.kv_heads * a.head_dim
    layer_weights = a.hidden_size * (2 * queries + 2 * keys + 3 * a.intermediate_size)
    layer = len(nodes) * layer_weights + visible * 2 * queries
    return 2 * (a.layers * layer + entries * a.hidden_size * a.vocab_size)
