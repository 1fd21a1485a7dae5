"""What fitted models say about rows."""
