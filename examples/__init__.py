"""Generated ops inside Hugging Face transformers models: see docs/models.md."""
