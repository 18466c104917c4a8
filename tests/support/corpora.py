"""Small data sets that a model learns in seconds."""

import random

import numpy as np


def write_dna(path, count=400, length=40):
    """Class 1 is richer in G and C."""
    noise = random.Random(0)
    rows = (
        ("".join(noise.choices("ACGT", [1, 1 + 2 * (i % 2), 1 + 2 * (i % 2), 1], k=length)), i % 2)
        for i in range(count)
    )
    path.write_text("sequence,label\n" + "".join(f"{bases},{label}\n" for bases, label in rows))
    return path


def write_sessions(path, count=400):
    """Routine events 1 to 4. An abnormal session also holds a 9."""
    noise, lines = random.Random(0), ["events,label"]
    for index in range(count):
        events = noise.choices("1234", k=noise.choice([20, 24]))
        if index % 2:
            events[noise.randrange(len(events))] = "9"
        lines.append(f"{' '.join(events)},{'abnormal' if index % 2 else 'normal'}")
    path.write_text("\n".join(lines))
    return path


def write_vitals(path, count=200):
    """The sick have a faster pulse. Stays differ in length, and some readings are missing."""
    noise, lines = random.Random(0), ["id,time,pulse,pH,outcome"]
    for stay in range(count):
        for hour in range(noise.choice([12, 16])):
            acidity = "" if noise.random() < 0.3 else f"{noise.gauss(7.4, 0.03):.3f}"
            lines.append(f"{stay},{hour},{noise.gauss(70 + 12 * (stay % 2), 8):.1f},{acidity},{stay % 2}")
    path.write_text("\n".join(lines))
    return path


def write_waves(path, steps=20_000):
    t = np.arange(steps)
    np.save(
        path,
        np.stack([100 + 20 * np.sin(t / 2.7), np.cos(t / 4.1)], 1)
        + np.random.default_rng(0).normal(0, 0.02, (steps, 2)),
    )
    return path


def write_words(path, count=20_000):
    """A few words in random order."""
    words = ["state", "space", "model", "keeps", "history", "in", "a", "small", "vector", "and", "forgets"]
    path.write_text(" ".join(random.Random(0).choices(words, k=count)))
    return path


def write_leanings(path, count=1200):
    """Each class favours half of 24 events."""
    noise, events = random.Random(0), [f"e{index}" for index in range(24)]
    rows = (noise.choices(events, [1 + 2 * ((at + row) % 2) for at in range(24)], k=32) for row in range(count))
    path.write_text("events,label\n" + "".join(f"{' '.join(row)},{'ab'[at % 2]}\n" for at, row in enumerate(rows)))
    return path
