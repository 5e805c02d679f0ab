"""Loading runs, statistics, charts and the report page."""
