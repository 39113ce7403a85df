"""Building and running GPU programs, on a device or in the emulator."""
