"""What a policy remembers of its episode: fixed traces, or a learned recurrence."""
