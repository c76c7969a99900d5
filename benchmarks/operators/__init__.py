"""One small and one large model for each operator, beside the runtime of its file."""
