"""The paper's tasks, one module or package each: its problem, its notation and its check."""
