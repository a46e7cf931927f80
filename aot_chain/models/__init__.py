"""Calling chat models: model strings, differences between providers, and in-process models."""
