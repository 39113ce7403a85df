"""The steps that present records: collect, plot, tables and report."""
