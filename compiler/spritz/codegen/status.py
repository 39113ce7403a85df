"""How native code says why it ended. ``team.h`` has the same numbers."""

FINISHED, INTERRUPTED, TOO_DEEP, NO_THREADS, FIRST_FAULT = range(5)
