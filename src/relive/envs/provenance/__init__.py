"""What an environment was built from: its source, arguments, data files and working folder."""
