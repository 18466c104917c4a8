"""Showing text that came from a user, a file name or an attack."""


def printable(text: str) -> str:
    """Spell out what a screen would hide or obey: control codes, direction overrides, stray surrogates."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
