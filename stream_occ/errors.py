"""Errors that the user can correct."""


class UserError(ValueError):
    """Its message names the cause and the remedy, so the command line prints nothing else."""


class SerializationError(UserError):
    """Stored bytes are corrupt, of another type, or incompatible with the current settings."""
