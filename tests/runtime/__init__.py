"""The run-time code, as it stands and as generated files hold it."""
