"""The bundled model, and data that needs no download."""

from pathlib import Path
from pydoc_data.topics import topics

from antivenom.core.files import write_atomically
from antivenom.demo.digits import write_digits as write_digits

MODEL = Path(__file__).with_name("byte-mamba")


def write_prose(path: Path) -> Path:
    """The paragraphs of Python's language reference, one to a line, without its code, tables and headings."""
    paragraphs = (paragraph for name in sorted(topics) for paragraph in topics[name].split("\n\n"))
    prose = (" ".join(text.split()) for text in paragraphs if text[:1].isalpha() and text.rstrip().endswith("."))
    write_atomically(path, "\n".join(dict.fromkeys(prose)).encode())
    return path
