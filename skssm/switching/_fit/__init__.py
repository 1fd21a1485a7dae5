"""Maximum likelihood: starts, EM and the choice among them."""
