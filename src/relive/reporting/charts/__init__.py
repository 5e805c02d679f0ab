"""Learning curves, as SVG and PNG."""
