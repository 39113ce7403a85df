"""More control-flow programs, at awkward sizes: a check that speed is not particular to the seven."""
