"""The commands as functions: each joins its work to its reports, and imports what is heavy only when called."""
