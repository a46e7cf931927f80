"""Model strings, provider differences and the models that run locally."""
