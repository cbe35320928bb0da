"""Tuning records: their format, the fingerprint that ties one to a spec, and what still applies."""
