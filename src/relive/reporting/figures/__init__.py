"""The figures of a report that are not curves."""
