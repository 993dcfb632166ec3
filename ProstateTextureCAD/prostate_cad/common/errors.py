"""The one error that users are meant to read."""


class InputError(ValueError):
    """Unusable input. The message is a plain sentence naming the file and the cause."""
