"""Counts useful floating-point operations: none for padding, for recomputation, or for a prefix seen before."""

from collections import Counter
from collections.abc import Collection, Iterable

from tfrl.episode import Ids
from tfrl.model.architecture import Architecture, Layer
from tfrl.model.layout import projections


def forward_flops(architecture: Architecture, pairs: Iterable[tuple[Ids, Ids]]) -> int:
    """The matrix products of one forward pass that predicts each (context, action). A backward pass takes twice that.

    Each distinct token counts once, and attends to its ancestors and itself. Logits count only where they predict a
    token of an action. Of any other token, the last layer needs only the key and the value. Only active
    experts count.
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

    def cost(layer: Layer, needed: Collection[int]) -> int:
        active = a.experts.active if a.experts else 0
        each = sum(
            p.inputs * width * (active if p.experts else 1)
            for p in projections(a, layer).values()
            for _, width in p.parts
        )
        if layer.recurrent and (net := a.delta_net):  # The state is read twice and written once.
            return len(nodes) * (each + 3 * net.value_heads * net.key_dim * net.value_dim)
        keys_and_values, reach = a.hidden_size * 2 * a.kv_heads * a.head_dim, a.window_of(layer) or len(nodes)
        seen = sum(min(depths[node], reach) for node in needed)
        return len(nodes) * keys_and_values + len(needed) * (each - keys_and_values) + seen * 2 * a.heads * a.head_dim

    *earlier, last = a.stack
    layers = sum(count * cost(layer, depths) for layer, count in Counter(earlier).items()) + cost(last, predicting)
    return 2 * (layers + entries * a.hidden_size * a.vocab_size)
