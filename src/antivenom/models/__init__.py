"""Model families, all running on our one scan."""
