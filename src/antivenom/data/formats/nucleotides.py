"""DNA, from FASTA and FASTQ files or from strings."""

import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile
from typing import Any

from antivenom.core.choices import Kind
from antivenom.core.errors import InputError, first_line
from antivenom.data.files import File
from antivenom.data.records import Notes, Part, Record, pieces

FASTA, FASTQ = {".fa", ".fasta", ".fna", ".ffn", ".fas"}, {".fq", ".fastq"}
_UNCERTAIN = "RYSWKMBDHV"  # IUPAC's codes for one of several bases
_TO_BASES = str.maketrans(_UNCERTAIN + "U", "N" * len(_UNCERTAIN) + "T", "-. \t\n")


def looks_like_dna(strings: Sequence[str]) -> bool:
    joined = "".join("".join(strings).upper().split())
    return len(joined) >= 8 * len(strings) > 0 and sum(map(joined.count, "ACGTUN")) >= 0.95 * len(joined)


def as_dna(text: str, where: str, notes: Notes) -> str:
    """In capitals, with only A, C, G, T and N."""
    text = text.upper()
    if not re.search("[^ACGTN]", text):
        return text
    bases = text.translate(_TO_BASES)
    if odd := re.search("[^ACGTN]", bases):
        raise InputError(f"{where} holds {odd[0]!r}, which is not a nucleotide. Proteins can be read as --kind text.")
    notes.count("Uncertain bases, read as N", sum(map(text.count, _UNCERTAIN)))
    notes.count("U, read as T", text.count("U"))
    notes.count("Alignment gaps, left out", text.count("-") + text.count("."))
    return bases


def nucleotide_part(file: File, with_qualities: bool, notes: Notes, as_text: bool) -> Part:
    from Bio.SeqIO.FastaIO import SimpleFastaParser
    from Bio.SeqIO.QualityIO import FastqGeneralIterator

    parse: Any = FastqGeneralIterator if with_qualities else SimpleFastaParser
    name = "FASTQ" if with_qualities else "FASTA"
    lines = list(dropwhile(lambda line: not line.strip() or line.startswith((";", "#")), file.head()))
    if not lines or not lines[0].startswith("@" if with_qualities else ">"):
        raise InputError(f"{file} is not {name}: it does not start with a line that names a sequence.")
    if with_qualities:
        notes.say("Quality scores are not used.")

    def records() -> Iterator[Record]:
        with file.text() as text:
            for _ in range(file.head().index(lines[0])):
                text.readline()
            try:
                for title, sequence, *_ in parse(text):
                    identifier = (title.split() or [""])[0]
                    bases = sequence if as_text else as_dna(sequence, f"{file}, sequence {identifier!r},", notes)
                    notes.count("Empty sequences, skipped", not bases)
                    yield from pieces(bases, name=identifier)
            except (InputError, UnicodeError):
                raise
            except ValueError as error:
                raise InputError(f"{file} is not valid {name}: {first_line(error)}") from error

    return Part(Kind.TEXT if as_text else Kind.DNA, name, records)
