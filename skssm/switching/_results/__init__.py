"""What a fitted model reports."""
