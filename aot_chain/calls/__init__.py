"""Calls to a model: budgets, effects, prompts as data, and one problem's spending."""
