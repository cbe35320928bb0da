"""Searches for fast configs, and keeps what it finds."""
