"""`relive.Online`: learning inside a program that owns the loop."""
