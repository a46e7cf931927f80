"""Errors that every layer may raise."""


class InvalidProblem(ValueError):
    """The input is not a valid problem for the task. This is raised before any model is called."""


class MissingExtra(ImportError):
    """A feature needs optional packages that are not installed."""

    @classmethod
    def needed(cls, feature: str, extra: str) -> "MissingExtra":
        """Return the error that tells the user which extra to install for a feature."""
        return cls(
            f"{feature} needs aot-chain's `{extra}` extra: "
            f'in a clone, run pip install ".[{extra}]"'
        )
