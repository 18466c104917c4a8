"""Shorthands for the tables, charts and claims of a Summary."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from experiments.result import Chart, Comparison, Table
from experiments.samples import Sample
from experiments.workshop import Cell, Workshop

NOT_RUN = "not run"


def table(caption: str, header: Iterable[object], rows: Iterable[Iterable[object]]) -> Table:
    cells = [[each.figure if isinstance(each, Sample) else str(each) for each in row] for row in rows]
    return Table(caption=caption, header=list(map(str, header)), rows=cells)


def chart(
    title: str, x_label: str, y_label: str, x: Sequence[Any], lines: Mapping[str, Iterable[object]], **axes: bool
) -> Chart:
    figures = {
        name: [each.figure if isinstance(each, Sample) else None for each in line] for name, line in lines.items()
    }
    return Chart(title=title, x_label=x_label, y_label=y_label, x=list(x), lines=figures, **axes)


def above(what: str, sample: Sample, value: float) -> Comparison:
    return _compare(what, sample, "above", value)


def below(what: str, sample: Sample, value: float) -> Comparison:
    return _compare(what, sample, "below", value)


def _compare(what: str, sample: Sample, side: Literal["above", "below"], value: float) -> Comparison:
    return Comparison(what=what, figure=sample.figure, side=side, value=value, p=sample.p_value(value))


class Seeds:
    """Cells named "GROUP-SEED", read across the seeds: `seeds("mamba", "norms", 0)` has a value for each."""

    def __init__(self, shop: Workshop, cells: Mapping[str, Cell]) -> None:
        self._seeds, self._cells = shop.seeds, cells

    def __call__(self, group: str, *path: str | int) -> list[Any]:
        found: list[Any] = [self._cells[f"{group}-{seed}"] for seed in self._seeds]
        for key in path:
            found = [each[key] for each in found]
        return found

    def size(self, group: str) -> str:
        return in_parameters(self(group, "parameters")[0])


def in_parameters(count: int) -> str:
    return f"{count / 1e6:.3g}M" if count >= 10**6 else f"{count / 1e3:.0f}K"
