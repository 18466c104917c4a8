"""Tokenizers that need no training."""

from collections.abc import Sequence

from antivenom.core.choices import Kind
from antivenom.core.errors import InputError

UNKNOWN, END = "<unknown>", "<end>"


class Vocabulary:
    """Symbols, numbered in the order given: bases if they are all of A, C, G, T and N, and otherwise events.

    Anything else is read as "<unknown>" or N, and a line end as "<end>" or N, if the vocabulary has them.
    Names in angle brackets, and N, are reserved: no attack inserts them.
    """

    start: tuple[int, ...] = ()

    def __init__(self, symbols: Sequence[object]) -> None:
        self.symbols = tuple(map(str, symbols))
        self.size, self._ids = len(self.symbols), {symbol: index for index, symbol in enumerate(self.symbols)}
        plain = {symbol for symbol in self.symbols if not (symbol.startswith("<") and symbol[1:-1].isalpha())}
        if len(self._ids) != self.size or len(plain) < 2 or any(symbol.split() != [symbol] for symbol in self.symbols):
            raise InputError("A vocabulary needs at least two symbols, all different and without spaces.")
        self.kind = Kind.DNA if plain <= set("ACGTN") else Kind.EVENTS
        self._unknown = self._ids.get(UNKNOWN, self._ids.get("N") if self.kind is Kind.DNA else None)
        self.ordinary = sorted(self._ids[symbol] for symbol in plain if self._ids[symbol] != self._unknown)

    def split(self, text: str) -> list[str]:
        if self.kind is Kind.DNA:
            return list(text.replace("\n", "" if self._unknown is None else "N"))
        return text.replace("\n", f" {END} " if END in self._ids else " ").split()

    def encode(self, text: str) -> list[int]:
        symbols, other = self.split(text), -1 if self._unknown is None else self._unknown
        tokens = [self._ids.get(symbol, other) for symbol in symbols]
        if other < 0 and other in tokens:
            raise InputError(f"The data holds {symbols[tokens.index(other)]!r}, which the model's vocabulary lacks.")
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        return ("" if self.kind is Kind.DNA else " ").join(self.symbols[token] for token in tokens)

    def definition(self) -> str:
        return str(self.symbols)

    def count_unknown(self, text: str) -> int:
        return sum(symbol not in self._ids for symbol in self.split(text))


class Bytes:
    """Text as its UTF-8 bytes."""

    size, start = 256, tuple[int, ...]()

    def encode(self, text: str) -> list[int]:
        return list(text.encode(errors="replace"))

    def decode(self, tokens: Sequence[int]) -> str:
        return bytes(tokens).decode(errors="replace")

    def definition(self) -> str:
        return "bytes"
