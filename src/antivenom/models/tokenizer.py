"""A `transformers` tokenizer behind the Tokenizer protocol."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from antivenom.core.errors import InputError, first_line

# Without one of these, transformers builds an empty tokenizer for the model type instead of failing.
_FILES = ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json", "vocab.txt")
_OTHER_FILES = ("merges.txt", "added_tokens.json", "special_tokens_map.json", "chat_template.jinja")
MAX_TOKENIZER_BYTES = 2**28


class TextTokenizer:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.size = len(tokenizer)
        self.start = tuple(token for token in tokenizer.encode("a")[:1] if token == tokenizer.bos_token_id)
        # The wrapper spends ten times as long on options as its Rust core does on a few tokens.
        self._core = getattr(tokenizer, "backend_tokenizer", None)
        if self._core is not None:
            self._core.no_truncation()
            self._core.no_padding()

    def encode(self, text: str) -> list[int]:
        if self._core is None:
            return self._tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return self._core.encode(text, add_special_tokens=False).ids

    def decode(self, tokens: Sequence[int]) -> str:
        return (self._core or self._tokenizer).decode(list(tokens), skip_special_tokens=False)

    def definition(self) -> str:
        return str(sorted(self._tokenizer.get_vocab().items())) if self._core is None else self._core.to_str()


def load_tokenizer(folder: Path) -> TextTokenizer | None:
    if not any((folder / name).is_file() for name in _FILES):
        return None
    for file in (folder / name for name in (*_FILES, *_OTHER_FILES)):
        if file.is_file() and file.stat().st_size > MAX_TOKENIZER_BYTES:
            raise InputError(f"{file} is over the limit of {MAX_TOKENIZER_BYTES:,} bytes for a tokenizer's file.")
    try:
        stock = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        return TextTokenizer(stock) if len(stock) > len(set(stock.all_special_ids)) else None
    except Exception as error:  # the Rust parser raises a bare Exception
        hint = "" if (folder / "tokenizer.json").exists() else " The folder has no tokenizer.json; add that file."
        raise InputError(f"Cannot read the tokenizer in {folder}.{hint} ({first_line(error)})") from error
