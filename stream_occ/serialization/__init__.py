"""The saved formats: the envelope, typed payloads, migrations and model files."""
