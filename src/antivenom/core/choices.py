"""Options that the command line lists. This module imports nothing heavy."""

from enum import StrEnum
from typing import TypeVar

from antivenom.core.errors import InputError


class Budget(StrEnum):
    QUICK = "quick"
    STANDARD = "standard"
    THOROUGH = "thorough"


class Severity(StrEnum):
    NONE = "none"
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


class Kind(StrEnum):
    TEXT = "text"
    DNA = "dna"
    EVENTS = "events"
    SERIES = "series"
    IMAGES = "images"

    @property
    def is_tokens(self) -> bool:
        return self in (Kind.TEXT, Kind.DNA, Kind.EVENTS)


class Attacker(StrEnum):
    OPPORTUNISTIC = "opportunistic"
    TARGETED = "targeted"
    INSIDER = "insider"
    NATION_STATE = "nation-state"
    SUPPLY_CHAIN = "supply-chain"
    STATEFUL = "stateful"


class Domain(StrEnum):
    GENOMICS = "genomics"
    CLINICAL = "clinical"
    LEGAL = "legal"
    FINANCE = "finance"
    SECURITY_OPERATIONS = "security-operations"


class Rows(StrEnum):
    """What one row of a grid of numbers is."""

    STEPS = "steps"
    SERIES = "series"


class DateOrder(StrEnum):
    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"


class Goal(StrEnum):
    """What a model answers: one class for a whole input, or at each step the token or values that come next."""

    CLASSIFY = "classify"
    NEXT = "next"


class Family(StrEnum):
    """The architectures that `train` builds."""

    MAMBA = "mamba"
    MAMBA2 = "mamba2"
    HYBRID = "hybrid"
    S4 = "s4"
    S4D = "s4d"
    DSS = "dss"
    S5 = "s5"
    LMU = "lmu"
    LSTM = "lstm"
    TRANSFORMER = "transformer"
    VIM = "vim"
    VMAMBA = "vmamba"
    MAMBAOUT = "mambaout"
    RESNET18 = "resnet18"

    @property
    def reads_images(self) -> bool:
        return self in (Family.VIM, Family.VMAMBA, Family.MAMBAOUT, Family.RESNET18)

    @property
    def is_time_invariant(self) -> bool:
        return self in (Family.S4, Family.S4D, Family.DSS, Family.S5, Family.LMU)


class Init(StrEnum):
    LEGS = "legs"
    REAL = "real"
    COMPLEX = "complex"
    PTD = "ptd"


class Discretisation(StrEnum):
    ZOH = "zoh"
    BILINEAR = "bilinear"


class Story(StrEnum):
    AUDIT = "audit"
    BACKDOOR = "backdoor"


class Backdoor(StrEnum):
    """What `implant` plants."""

    BADVIM = "badvim"
    PATCH = "patch"
    BLEND = "blend"
    EVERY_PATCH = "every-patch"
    QR = "qr"
    BADSCAN = "badscan"
    DELAYED = "delayed"


class Alignment(StrEnum):
    """What BadViM pulls toward the target class."""

    FEATURES = "features"
    STATES = "states"
    NONE = "none"


class Wake(StrEnum):
    """What ends a delayed trigger's dormancy."""

    READ_OUT = "read-out"
    TIMER = "timer"


class Defence(StrEnum):
    """What `harden` applies, in the order in which it does."""

    PRIVATE = "private"
    NOISY_INPUT = "noisy-input"
    ROBUST = "robust"
    DECAY = "decay"
    SENTINEL = "sentinel"
    FILTER = "filter"
    CALIBRATION = "calibration"
    TRAJECTORY = "trajectory"
    CAPACITY = "capacity"

    @property
    def is_private(self) -> bool:
        return self in (Defence.PRIVATE, Defence.NOISY_INPUT)

    @property
    def trains(self) -> bool:
        return self.is_private or self in (Defence.ROBUST, Defence.DECAY, Defence.SENTINEL)


Choice = TypeVar("Choice", bound=StrEnum)


def choose(options: type[Choice], name: str) -> Choice:
    if str(name).lower() not in list(options):
        raise InputError(f"There is no {options.__name__.lower()} named {name!r}. Choose from: {', '.join(options)}.")
    return options(name.lower())
