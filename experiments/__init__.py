"""Measurements that take minutes, made through antivenom's public API alone."""
