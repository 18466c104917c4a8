"""Writing a result's files, and docs/results.md from the committed ones."""

from pathlib import Path

from experiments import rendering, studies
from experiments.catalogue import EXPERIMENTS
from experiments.result import Result

COMMITTED = Path(__file__).with_name("results")
OVERVIEW = Path(__file__).parents[1] / "docs/results.md"
_INTRODUCTION = """
# Results

The claims of "BadViM: Backdoor Attack against Vision Mamba" and "Safety, Security, and Cognitive Risks in State-Space
Models", measured. {tally}.

The models are small, and trained for minutes on a CPU. No released state-space checkpoint has been run, so a verdict is
about models of this size. [Experiments](experiments.md) says how to repeat them, how to run the papers' sizes, and how
verdicts are reached. Intervals are 95%, and p is Holm-corrected over this page.
A small p with no verdict means that the seeds disagree, or that a control failed. `python -m experiments docs` writes
this page from the JSON in `experiments/results`.
"""


def write_result(result: Result, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{result.name}.json").write_text(result.model_dump_json() + "\n", "utf-8")
    (folder / f"{result.name}.md").write_text(rendering.details(result), "utf-8")
    rendering.draw(result.summary.chart, folder / f"{result.name}.svg")


def committed() -> list[Result]:
    return [Result.model_validate_json((COMMITTED / f"{name}.json").read_bytes()) for name in EXPERIMENTS]


def overview() -> str:
    return rendering.overview(committed(), _INTRODUCTION, studies.OPEN_CLAIMS)


def write_docs() -> None:
    for result in committed():
        write_result(result, COMMITTED)
    OVERVIEW.write_text(overview(), "utf-8")
