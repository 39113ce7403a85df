"""The steps that lead to a record: reference, export, compile and measure."""
