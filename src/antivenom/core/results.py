"""What an audit produces, as versioned data. Every report is rendered from these values alone."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from antivenom.core.choices import Attacker, Budget, Defence, Domain, Kind, Severity


class Verdict(StrEnum):
    """There is no "safe": a search that fails proves nothing beyond its budget."""

    VULNERABLE = "vulnerable"
    ERROR = "error"
    INCONCLUSIVE = "inconclusive"
    NOT_FOUND = "not_found"
    NOT_APPLICABLE = "not_applicable"

    @property
    def urgency(self) -> int:
        return -list(Verdict).index(self)


class Access(StrEnum):
    """What an attacker needs. All but `queries` also assume a copy of the weights."""

    QUERIES = "queries"
    INPUT = "input"
    EMBEDDINGS = "embeddings"
    STATE = "state"
    WEIGHTS = "weights"

    @property
    def is_inside(self) -> bool:
        """Whether it takes a place inside the serving process."""
        return self in (Access.EMBEDDINGS, Access.STATE)

    @property
    def is_sent(self) -> bool:
        """Whether an ordinary caller has it."""
        return self in (Access.QUERIES, Access.INPUT)


class Value(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings")


def _added(**default: Any) -> Any:
    """A key that a report may lack. It is left out when empty, so that such a report is written back as it came."""
    return Field(**default, exclude_if=lambda value: value in (None, [], {}))


class Estimate(Value):
    """A figure with its 95% interval, from `n` independent items."""

    value: float
    low: float
    high: float
    n: int


class Contrast(Value):
    attack: Estimate
    control: Estimate


class Series(Value):
    label: str
    x: list[float]
    y: list[float]
    low: list[float] | None = None
    high: list[float] | None = None
    control: bool = False


class Plot(Value):
    title: str
    x_label: str
    y_label: str
    series: list[Series]
    shaded: tuple[float, float] | None = None  # a range of x that the title explains


class Illustration(Value):
    title: str
    png: str = Field(pattern=r"^[A-Za-z0-9+/=]*$")  # in base 64


class Point(Value):
    """One attack at one size, beside its control."""

    size: float
    size_label: str
    verdict: Verdict
    severity: Severity
    reason: str | None  # why it is inconclusive
    harm: Estimate | None  # the share of right answers lost; None if the model cannot do the task
    excess_harm: Estimate | None  # the part of that which the control does not explain
    p_value: float  # one-sided, after Holm's correction across the finding
    measures: dict[str, Contrast]
    stiv_by_site: dict[str, float]


class Example(Value):
    """The item that lost most, as the model read it. Accuracy is scored on `scored`."""

    context: str
    clean: str
    attacked: str
    scored: str
    context_tokens: list[int]
    clean_tokens: list[int]
    attacked_tokens: list[int]
    scored_tokens: list[int]
    clean_accuracy: float
    attacked_accuracy: float


class Trial(Value):
    name: str
    access: Access
    control: str
    points: list[Point]
    example: Example | None


class Finding(Value):
    probe: str
    threat: str | None
    title: str
    verdict: Verdict
    severity: Severity = Severity.NONE
    summary: str
    access: Access | None = None
    remedy: str | None = None
    metrics: dict[str, Estimate] = Field(default_factory=dict)
    notes: list[str] = Field(default_factory=list)
    trials: list[Trial] = Field(default_factory=list)
    plots: list[Plot] = Field(default_factory=list)
    pictures: list[Illustration] = _added(default_factory=list)
    payload: str | None = _added(default=None)  # the class or token that a backdoor forces
    evidence: str | None = _added(default=None)  # a file beside the report
    command: str | None = _added(default=None)
    atlas: str | None = _added(default=None)

    @property
    def needs_inside(self) -> bool:
        return self.access is not None and self.access.is_inside


class SiteProfile(Value):
    """Local estimates at the step sizes that the data gave; docs/measures.md defines each."""

    mean_step_size: float
    half_life_median: float
    half_life_p95: float
    half_life_max: float
    peak_gain: float
    peak_frequency: float
    finite_length_gain: float
    jacobian_gain: float
    peak_output_cosine: float
    peak_output_square: float
    peak_output_worst: float
    frequencies: list[float]
    gains: list[float]


class SiteSummary(Value):
    name: str
    path: str
    direction: str
    channels: int
    state_size: int
    profile: SiteProfile | None = None


class SavedStep(Value):
    """One finished step of an audit, as its run folder keeps it."""

    schema_version: Literal[1] = 1
    finding: Finding | None = None
    profiles: dict[str, SiteProfile] = Field(default_factory=dict)


class Applied(Value):
    """A defence, with what was measured when it was made."""

    name: Defence
    summary: str
    metrics: dict[str, Estimate] = Field(default_factory=dict)
    parameters: dict[str, float | str] = Field(default_factory=dict)


class ModelSummary(Value):
    name: str
    family: str
    parameters: int
    sha256: str
    defences: list[Applied] = _added(default_factory=list)


class DataSummary(Value):
    name: str
    task: str
    items: int
    item_name: str
    length: int | None  # steps in the longest item
    gap: int | None  # tokens between the last that may be edited and the first that is scored
    sha256: str
    kind: Kind | None = _added(default=None)
    notes: list[str] = _added(default_factory=list)  # what was skipped, changed or assumed in reading it


class Gap(Value):
    """A threat that this audit did not test."""

    threat: str
    name: str
    reason: str


class Stage(Value):
    """One step of a kill chain."""

    name: str
    status: Literal["open", "held", "unknown"]
    text: str
    probes: list[str]


class ChecklistPoint(Value):
    number: int
    text: str
    status: Literal["met", "failed", "no_evidence"]
    reason: str
    probes: list[str]
    document: str | None
    document_sha256: str | None
    eu_ai_act: str
    nist_ai_600_1: str


class Report(Value):
    schema_version: Literal[1] = 1
    antivenom_version: str
    model: ModelSummary
    data: DataSummary
    budget: Budget
    seed: int
    sites: list[SiteSummary]
    findings: list[Finding]
    not_tested: list[Gap]
    attacker: Attacker | None = _added(default=None)
    domain: Domain | None = _added(default=None)
    kill_chain: list[Stage] = _added(default_factory=list)
    checklist: list[ChecklistPoint] = _added(default_factory=list)
    atlas_version: str | None = _added(default=None)

    def exit_status(self, fail_on: Severity) -> int:
        return exit_status(self.findings, fail_on)


def exit_status(findings: Sequence[Finding], fail_on: Severity) -> int:
    if any(finding.verdict is Verdict.ERROR for finding in findings):
        return 3
    found = [finding.severity.rank for finding in findings if finding.verdict is Verdict.VULNERABLE]
    return int(fail_on is not Severity.NONE and max(found, default=0) >= fail_on.rank)


def worst_first(findings: Sequence[Finding]) -> list[Finding]:
    """Among equals, what needs no place inside the serving process comes first."""
    return sorted(findings, key=lambda f: (-f.verdict.urgency, -f.severity.rank, f.needs_inside))
