import functools
import importlib.util
import json
from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache
from tokenizers import AddedToken, Tokenizer

from tfrl.chat.template import Chat
from tfrl.chat.tiny import write_tiny_tokenizer

MARKERS = ("<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>")
LLAMA = ("<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>")

MISTRAL = ("<s>", "</s>", "[INST]", "[/INST]", "[TOOL_CALLS]", "[ARGS]", "[TOOL_RESULTS]", "[/TOOL_RESULTS]")
GEMMA = ("<bos>", "<eos>", "<start_of_turn>", "<end_of_turn>")


class Models:
    """Real chat templates on the tiny tokenizer, with their families' control tokens added."""

    def __init__(self, root):
        self.root = root
        self.folder = functools.cache(self._folder)
        self.chat = functools.cache(
            lambda name, tools=(), thinking="off": Chat.load(self.folder(name), tools, thinking)
        )
        self.tokenizer = functools.cache(lambda name: Tokenizer.from_file(str(self.folder(name) / "tokenizer.json")))

    def ids(self, name, text):
        return tuple(self.tokenizer(name).encode(text).ids)

    def text(self, name, ids):
        return self.tokenizer(name).decode(list(ids), skip_special_tokens=False)

    def _folder(self, name):
        if name == "real":
            path = try_to_load_from_cache("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
            return Path(path).parent if isinstance(path, str) else pytest.skip("SmolLM2 is not downloaded")
        folder = self.root / name
        write_tiny_tokenizer(folder)
        if name == "tiny":
            return folder
        trl = importlib.util.find_spec("trl") or pytest.skip("trl, which ships the templates, is not installed")
        template = Path(trl.origin).parent / "chat_templates" / f"{name}.jinja"
        (folder / "chat_template.jinja").write_bytes(template.read_bytes())
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.add_tokens([AddedToken(marker, normalized=False) for marker in MARKERS])
        if name.startswith("llama"):
            tokenizer.add_special_tokens([*LLAMA, "<|eom_id|>"])
            configure(folder, bos_token=LLAMA[0], eos_token="<|endoftext|>")
        if name.startswith(("mistral", "gemma")):
            special = MISTRAL if name.startswith("mistral") else GEMMA
            tokenizer.add_special_tokens(list(special))
            tokenizer.add_tokens([AddedToken("<div>", normalized=False)])
            configure(folder, bos_token=special[0], eos_token=special[1])
        tokenizer.save(str(folder / "tokenizer.json"))
        return folder


def configure(folder, **fields):
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))
