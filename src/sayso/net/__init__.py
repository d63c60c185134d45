"""What every HTTP client in Sayso shares: its set-up, the proxy variables, and a parser of server-sent events."""
