"""What makes the worklog verifiable: the hash chain, signed checkpoints, exports and erasure."""
