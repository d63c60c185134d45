"""Values, events, errors and protocols that every other folder shares."""
