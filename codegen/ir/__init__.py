"""The intermediate representations, and the tools to build and walk them."""
