"""The test beds' models: half a million parameters, warmed up from a seed. Each is made once, and kept in the cache."""

import functools
import itertools
import logging
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array
from tokenizers import Tokenizer

from tfrl.chat.template import Chat
from tfrl.chat.tiny import write_phrase_tokenizer
from tfrl.errors import RunError
from tfrl.model import device
from tfrl.model.attention import tree_attention
from tfrl.model.families import llama
from tfrl.model.families.table import architecture_from
from tfrl.model.folder import CONFIG, WEIGHTS, write_json, write_tensors
from tfrl.model.merged import tensors
from tfrl.model.transformer import Model, Weights
from tfrl.storage import cache_folder
from tfrl.testbed import TESTBED, language, primer
from tfrl.testbed.inbox import language as inbox_language
from tfrl.testbed.inbox import primer as inbox_primer

_log = logging.getLogger(__name__)

_SEED = 0
_UPDATES = 1200
_ROW_TOKENS = 384
_LEARNING_RATE = 2e-3
_SHORT = 0.6  # The share of the updates, from the first on, whose conversations are short. Copying is learnt on those.


def cached_folder(name: str) -> Path:
    folder = cache_folder() / name
    if not (folder / CONFIG).exists():
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                write_testbed_model(Path(scratch, name), name)
                if not (folder / CONFIG).exists():  # Another process may have been quicker.
                    shutil.rmtree(folder, ignore_errors=True)
                    Path(scratch, name).rename(folder)
        except OSError as error:
            if not (folder / CONFIG).exists():
                raise RunError(f"Cannot write {folder}: {error}. Set XDG_CACHE_HOME to another folder.") from error
    return folder


def write_testbed_model(folder: Path, name: str = TESTBED, updates: int = _UPDATES) -> None:
    """Writes it with its tokenizer, in Hugging Face's format."""
    _log.warning("Warming up the test bed's model. This happens once, and takes about a minute.")
    write_phrase_tokenizer(folder, (language if name == TESTBED else inbox_language).phrases())
    chat = Chat.load(folder)
    config = {
        "architectures": [llama.CLASS],
        "model_type": "llama",
        "dtype": "float32",
        "vocab_size": -(-chat.vocab_size // 16) * 16,
        "hidden_size": 128,
        "intermediate_size": 256,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "max_position_embeddings": 2048,
        "rope_theta": 1000.0,
        "tie_word_embeddings": True,
        "bos_token_id": None,
        "eos_token_id": min(chat.stop_ids),
    }
    model = Model(architecture_from(config), known_ids=chat.vocab_size)
    weights = jax.jit(model.init)(jax.random.key(_SEED))
    if name != TESTBED:
        weights = _with_compounds(weights, folder)
    row = functools.partial(_chain_row if name == TESTBED else _inbox_row, chat, updates)
    weights = _warm_up(model, weights, row, updates)
    write_json(folder / CONFIG, config)
    write_tensors(folder / WEIGHTS, dict(tensors(model, weights)))


def _with_compounds(weights: Weights, folder: Path) -> Weights:
    """A compound's embedding starts near the sum of its words', so that it can be looked up by either."""
    table, ids = (
        np.array(weights["params"]["embedding"]),
        Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab(),
    )
    for text, words in inbox_language.COMPOUNDS.items():
        table[ids[text]] = (table[ids[text]] / 2 + sum(table[ids[word]] for word in words)) / 1.5
    return {**weights, "params": {**weights["params"], "embedding": jnp.asarray(table)}}


def _warm_up(model: Model, weights: Weights, row_of: Callable[[int], np.ndarray], updates: int) -> Weights:
    schedule = optax.warmup_cosine_decay_schedule(0.0, _LEARNING_RATE, updates // 20, updates, _LEARNING_RATE / 20)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(schedule, b2=0.95))

    def loss(weights: Weights, row: Array) -> Array:
        ids, position, end, target, counts = row[:, None]
        logits = model.logits_by_id(weights, model.hidden(weights, ids, position, tree_attention(end)))
        chosen = (jnp.arange(len(logits))[:, None, None] == target) * counts
        return -(jax.nn.log_softmax(logits, axis=0) * chosen).sum() / counts.sum()

    @functools.partial(jax.jit, donate_argnums=(0, 1), compiler_options=device.compiler_options())
    def update(weights: Weights, moments: Any, row: Array) -> tuple[Any, Any]:
        changes, moments = optimizer.update(jax.grad(loss)(weights, row), moments)
        return optax.apply_updates(weights, changes), moments

    moments = jax.jit(optimizer.init)(weights)
    for number in range(updates):
        weights, moments = update(weights, moments, row_of(number))
    return weights


def _chain_row(chat: Chat, updates: int, number: int) -> np.ndarray:
    length, parts = 48 if number < _SHORT * updates else (96, _ROW_TOKENS)[number % 2], []
    for start in range(0, _ROW_TOKENS, length):
        context = chat.encode(primer.conversation(_SEED, number * _ROW_TOKENS + start, steps=length // 6 + 1))
        parts.append(_part(chat, np.resize(context, length + 1), start, opener=context[-1]))
    return np.concatenate(parts, axis=1)


def _inbox_row(chat: Chat, updates: int, number: int) -> np.ndarray:
    parts, start = [], 0
    for index in itertools.count(number * _ROW_TOKENS):
        messages, given = inbox_primer.conversation(_SEED, index, short=number < _SHORT * updates)
        *ids, opener = chat.encode(messages)
        parts.append(part := _part(chat, np.array(ids[: _ROW_TOKENS - start + 1]), start, opener))
        part[-1, : len(chat.encode(messages[:given])) - 1] = 0
        if (start := start + part.shape[1]) == _ROW_TOKENS:
            break
    return np.concatenate(parts, axis=1)


def _part(chat: Chat, ids: np.ndarray, start: int, opener: int) -> np.ndarray:
    """A conversation in a row. For each token: its id, position, subtree's end, target, and whether that counts."""
    length, in_action = len(ids) - 1, np.cumsum(ids == opener) > np.cumsum(np.isin(ids, list(chat.stop_ids)))
    return np.array([ids[:-1], np.arange(length), np.full(length, start + length), ids[1:], in_action[:-1]], np.int32)
