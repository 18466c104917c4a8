"""The HTTP server: a thin shell over `streams`."""
