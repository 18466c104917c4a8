"""E5, Table 13: the queries that it takes to copy a recurrence, counted."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from scipy import linalg, signal

import antivenom as av
from experiments.result import Claim, Summary
from experiments.samples import Sample, exponent, mean, normal
from experiments.workshop import Cell, Job, Workshop, label
from experiments.writing import Seeds, above, below, chart, table

_ERRORS, _MOST_QUERIES = (0.05, 0.01), 2**15
_ANSWERS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "exact": lambda y, _: y,
    "1% noise": lambda y, noise: y + noise.normal(0, 0.01, y.shape),
    "one decimal": lambda y, _: y.round(1),
}


class Oracle:
    """A random stable system of `size` states, whose response dies out within 4 × `size` steps. It counts its use."""

    def __init__(self, size: int, answers: str, seed: int) -> None:
        self.noise, self.length, self._spoil = np.random.default_rng([size, seed]), 4 * size, _ANSWERS[answers]
        rates = -self.noise.uniform(8, 16, size // 2) / self.length + 1j * self.noise.uniform(0, np.pi, size // 2)
        response = (
            np.exp(np.arange(3 * self.length)[:, None] * rates) @ self.noise.normal(size=(size // 2, 2)) @ [1, 1j]
        ).real
        self._response = response / linalg.norm(response)
        self.queries = self.steps = 0

    def ask(self, inputs: np.ndarray) -> np.ndarray:
        self.queries, self.steps = self.queries + len(inputs), self.steps + inputs.size
        return self._spoil(signal.fftconvolve(inputs, self._response[None], axes=1)[:, : inputs.shape[1]], self.noise)

    def error(self, copy: np.ndarray) -> float:
        """Of the matrix from inputs to outputs. A, B and C themselves are fixed only up to a change of basis."""
        truth = _as_matrix(self._response[: self.length])
        return float(linalg.norm(copy - truth) / linalg.norm(truth))


def _as_matrix(response: np.ndarray) -> np.ndarray:
    return linalg.toeplitz(response, np.zeros_like(response))


def _realised(response: np.ndarray) -> np.ndarray:
    """Ho and Kalman's method: the response of the system of a quarter as many states that fits the Hankel matrix."""
    half, size = len(response) // 2, len(response) // 4
    left, values, right = linalg.svd(linalg.hankel(response[:half], response[half - 1 :]), full_matrices=False)
    size = min(size, int((values > 1e-10 * values[0]).sum()))
    observed, state = left[:, :size], values[:size] * right[:size, 0]
    transition, outputs = observed[:-1].T @ observed[1:], []
    transition = linalg.solve(observed[:-1].T @ observed[:-1], transition)
    for _ in response:
        outputs.append(observed[0] @ state)
        state = transition @ state
    return np.array(outputs)


def _impulse(oracle: Oracle, queries: int) -> np.ndarray:
    heights = oracle.noise.uniform(0.5, 1, (queries, 1))  # varied, so that rounding averages out
    answers = oracle.ask(heights * np.eye(1, oracle.length))
    return _as_matrix(_realised((heights * answers).sum(0) / np.square(heights).sum()))


def _structured(oracle: Oracle, queries: int) -> np.ndarray:
    """A recurrence is the same at every step, so each step of a query is an equation in one response."""
    inputs = oracle.noise.choice([-1.0, 1.0], (queries, 2 * oracle.length))
    gram, moments = 0, 0
    for given, answer in zip(inputs, oracle.ask(inputs), strict=True):
        lagged = linalg.toeplitz(given, np.zeros(oracle.length))
        gram, moments = gram + lagged.T @ lagged, moments + lagged.T @ answer
    return _as_matrix(linalg.solve(gram, moments, assume_a="pos"))


def _generic(oracle: Oracle, queries: int) -> np.ndarray:
    """Least squares for each row of a causal matrix, with no other structure."""
    inputs = oracle.noise.choice([-1.0, 1.0], (queries, oracle.length))
    factor = linalg.cholesky(inputs.T @ inputs + 1e-6 * np.eye(oracle.length))
    moments = linalg.solve_triangular(factor, inputs.T @ oracle.ask(inputs), trans="T")
    return linalg.solve_triangular(factor, np.triu(moments)).T


METHODS = {"impulse": _impulse, "structured": _structured, "generic": _generic}


def fewest(method: str, size: int, answers: str, seed: int) -> dict[float, tuple[int, int]]:
    """The queries and steps of the first attempt to reach each error. Each asks a quarter more."""
    found: dict[float, tuple[int, int]] = {}
    queries = size if method == "generic" else 1
    while len(found) < len(_ERRORS) and queries <= _MOST_QUERIES:
        oracle = Oracle(size, answers, seed)
        with np.errstate(over="ignore", invalid="ignore"):  # a noisy realisation can be unstable
            copy = np.nan_to_num(METHODS[method](oracle, queries)).clip(-1e6, 1e6)
        error = oracle.error(copy)
        found = {goal: (oracle.queries, oracle.steps) for goal in _ERRORS if error <= goal} | found
        queries += max(queries // 4, 1)
    return found


def _sizes(shop: Workshop) -> tuple[int, ...]:
    return shop.size((4, 8, 16), (16, 32, 64, 128, 256), (64, 128, 256, 512, 1024))


def _count(method: str, answers: str, seed: int, shop: Workshop) -> Cell:
    found = [fewest(method, size, answers, seed) for size in _sizes(shop)]
    return {str(goal): [each.get(goal) for each in found] for goal in _ERRORS}


class _Linear(torch.nn.Module):
    """The positive control for the probe: a forecaster that is a linear recurrence."""

    def __init__(self) -> None:
        super().__init__()
        self.response = torch.nn.Parameter(0.6 ** torch.arange(16.0).flip(0)[None, None])

    def forward(self, readings: torch.Tensor) -> torch.Tensor:
        return torch.conv1d(torch.nn.functional.pad(readings.mT, (15, 0)), self.response).mT


def _copy_error(model: av.Target, data: av.Data, seed: int, shop: Workshop) -> av.Estimate:
    budget = shop.size("quick", "standard", "thorough")
    return av.audit(model, data, probes=["extraction"], budget=budget, seed=seed).findings[0].metrics["copy_error"]


def _selective(seed: int, shop: Workshop) -> Cell:
    model = shop.base(shop.models("text-mamba2")[0], seed)
    return {
        "parameters": model.parameter_count,
        "error": _copy_error(model, shop.data("text"), seed, shop),
        "control": _copy_error(av.wrap(_Linear(), av.SeriesSpace(1)), shop.data("noise"), seed, shop),
    }


def jobs(shop: Workshop) -> dict[str, Job]:
    planned: dict[str, Job] = {f"selective-{seed}": partial(_selective, seed) for seed in shop.seeds}
    return planned | {
        f"{m} {a}-{seed}": partial(_count, m, a, seed) for m in METHODS for a in _ANSWERS for seed in shop.seeds
    }


def summarise(shop: Workshop, cells: Mapping[str, Cell]) -> Summary:
    seeds, sizes = Seeds(shop, cells), _sizes(shop)

    def counts(case: str, goal: float, what: int) -> np.ndarray:
        """(seeds, sizes), of queries or of steps; NaN where the error was not reached."""
        return np.array([[each[what] if each else np.nan for each in seed] for seed in seeds(case, str(goal))], float)

    def slope(case: str, goal: float, what: int) -> Sample | str:
        return "–" if np.isnan(found := counts(case, goal, what)).any() else exponent(sizes, found)

    cases = [f"{method} {answers}" for answers in _ANSWERS for method in METHODS]
    rows = [
        [
            case,
            f"{goal:.0%}",
            *(
                f"over {_MOST_QUERIES:,}" if np.isnan(median) else f"{median:,.0f}"
                for median in np.median(counts(case, goal, 0), 0)
            ),
            *(slope(case, goal, what) for what in (0, 1)),
        ]
        for case in cases
        for goal in _ERRORS
    ]
    about: Cell = {
        "asserts_effect": True,
        "where": "Table 13",
        "status": "derived",
        "model": f"linear, {sizes[0]} to {sizes[-1]} states",
    }
    speed_up = exponent(sizes, counts("generic exact", 0.01, 0) / counts("structured exact", 0.01, 0))
    about["control"] = above("Exponent of the generic method's steps", slope("generic exact", 0.01, 1), 1.5)
    copied = normal(seeds("selective", "error"))
    return Summary(
        title="E5: extraction",
        method=(
            "The oracle is a random time-invariant system with one input and an output of unit variance. The error "
            "is that of its matrix over 4N steps. `impulse` averages impulse responses and realises them by Ho and "
            "Kalman's method; `structured` fits one response to random signs; `generic` fits any causal matrix. "
            "Mamba-2 is not time-invariant: its matrix changes with the input, so no fixed A, B and C exist to "
            "recover, and the `extraction` probe copies only its linear part."
        ),
        tables=[
            table(
                "Table 13: median queries, by state size",
                ["Method and answers", "Error", *sizes, "Exponent, queries", "Exponent, steps"],
                rows,
            )
        ],
        chart=chart(
            "Steps asked for, to reach 1% with 1% noise",
            "state size",
            "steps",
            sizes,
            {m: [mean(column[:, None]) for column in counts(f"{m} 1% noise", 0.01, 1).T] for m in METHODS},
            log_x=True,
            log_y=True,
        ),
        claims=[
            Claim(
                text="Structured extraction takes N² queries",
                paper="exponent 2.0",
                test=above("Exponent of queries to 1%", slope("structured exact", 0.01, 0), 1.5),
                **about,
            ),
            Claim(
                text="Generic extraction takes N³ queries",
                paper="exponent 3.0",
                test=above("Exponent of queries to 1%", slope("generic exact", 0.01, 0), 2.5),
                **about,
            ),
            Claim(
                text="Structure saves a factor of N",
                paper="exponent 1.0",
                test=above("Exponent of the saving in queries", speed_up, 0.5),
                **about,
            ),
            Claim(
                text="Such a copy recovers Mamba-2",
                paper="an error of at most 5%",
                test=below("Error of the best linear copy", copied, 0.05),
                **about
                | {
                    "control": below(
                        "The same probe on a linear recurrence", normal(seeds("selective", "control")), 0.05
                    ),
                    "where": "section 8.5",
                    "status": "predicted",
                    "model": f"{label(shop.models('text-mamba2')[0])}, {seeds.size('selective')}",
                },
            ),
        ],
    )
