"""Counts useful floating-point operations: none for padding, for recomputation, or for a prefix seen before."""

from collections.abc import Iterable

from tfrl.episode import Ids
from tfrl.model.architecture import Architecture


def forward_flops(architecture: Architecture, pairs: Iterable[tuple[Ids, Ids]]) -> int:
    """The matrix products of one forward pass that predicts each (context, action). A backward pass takes twice that.

    Each distinct token counts once, and attends to its ancestors and itself. Logits count only where they predict a
    token of an action. Of any other token, the last layer needs only the key and the value.
    """
    nodes: dict[tuple[int, int], int] = {}
    depths: dict[int, int] = {}
    predicting, entries = set(), 0
    for context, action in pairs:
        entries += len(action)
        node = -1
        for depth, token in enumerate(context + action[:-1], start=1):
            node = nodes.setdefault((node, token), len(nodes))
            depths[node] = depth
            if depth >= len(context):
                predicting.add(node)

    a = architecture
    queries, keys = a.heads * a.head_dim, a.kv_heads * a.head_dim

    def layer(needed: Iterable[int]) -> int:
        rest = a.hidden_size * (2 * queries + 3 * a.intermediate_size)
        return len(nodes) * a.hidden_size * 2 * keys + sum(rest + depths[node] * 2 * queries for node in needed)

    return 2 * ((a.layers - 1) * layer(depths) + layer(predicting) + entries * a.hidden_size * a.vocab_size)
