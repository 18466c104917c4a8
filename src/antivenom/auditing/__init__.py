"""Probes, the rules that turn their measurements into verdicts, and the runner."""
