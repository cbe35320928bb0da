"""What each release accepted and gave, kept unchanged under its number."""
