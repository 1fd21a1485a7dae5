"""What more than one family of estimators needs."""
