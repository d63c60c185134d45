"""The queries. Each module reads and writes one kind of thing, and takes a `Transaction` as its first argument."""
