"""The actor behind `relive.Online`, whose caller owns the loop."""
