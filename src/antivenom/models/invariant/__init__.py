"""Time-invariant layers: S4, S4D, DSS, S5 and the LMU."""
