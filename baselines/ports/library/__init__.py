"""Spellings that hand the loop to a library operator. `respell(module)` returns an equivalent module."""
