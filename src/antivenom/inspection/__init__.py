"""What weights alone show: poles, memory and gain, signs of tampering, and differences from a trusted copy."""
