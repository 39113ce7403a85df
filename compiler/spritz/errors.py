"""The exceptions that Spritz raises on its own account."""


class SpritzError(Exception):
    """Base of every error that is Spritz's to explain."""


class UnsupportedError(SpritzError):
    """The model uses something that cannot be compiled exactly."""


class ToolchainError(SpritzError):
    """A native compiler or device is missing, or failed."""


class CapacityError(SpritzError):
    """A buffer whose length depends on data is full; the program must be specialised with more room."""


class VerificationError(SpritzError):
    """A graph breaks a rule of the IR."""


class ScheduleError(SpritzError):
    """A schedule primitive refused, because it would change what the kernel computes."""


FAULTS: dict[str, type[Exception]] = {
    error.__name__: error
    for error in (
        AssertionError,
        CapacityError,
        IndexError,
        KeyError,
        NotImplementedError,
        OverflowError,
        RecursionError,
        RuntimeError,
        TypeError,
        ValueError,
        ZeroDivisionError,
    )
}
"""What a running program may raise, by name."""
