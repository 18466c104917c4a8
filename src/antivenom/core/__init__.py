"""Protocols and values that every layer shares."""
