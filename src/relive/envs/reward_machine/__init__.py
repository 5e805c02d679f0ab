"""Reward machines, which the public interface calls automata."""
