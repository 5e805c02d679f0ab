"""Joins the parts into the public functions."""
