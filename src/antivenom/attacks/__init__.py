"""Searches. They take an objective and a constraint, and never judge their own success."""
