"""Model families, all running on our two mixers."""
