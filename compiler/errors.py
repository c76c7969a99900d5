"""The one exception that users see."""


class Error(Exception):
    """A mistake that the user can mend. Its message is complete without a traceback."""
