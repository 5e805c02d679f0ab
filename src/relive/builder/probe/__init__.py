"""Random play before a run, which shows what the task needs: a memory, a novelty bonus or a narrower action range."""
