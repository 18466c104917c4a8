"""Searches. They take an objective and a constraint, and never judge their own success."""

from antivenom.attacks.constraints import Ball, Band
from antivenom.attacks.continuous import maximise, maximise_by_queries

__all__ = ["Ball", "Band", "maximise", "maximise_by_queries"]
