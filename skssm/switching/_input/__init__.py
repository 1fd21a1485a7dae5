"""From what the user gives to checked arrays."""
