"""Defences that wrap a Target, and monitors of its streams."""
