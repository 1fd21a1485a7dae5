"""From the user's table to arrays."""
