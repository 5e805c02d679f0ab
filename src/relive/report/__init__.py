"""Statistics, plots, the page and video."""
