"""Errors that every layer may raise."""


class InvalidProblem(ValueError):
    """The input is not a problem of this task. Raised before any call to a model."""


class MissingExtra(ImportError):
    """A feature needs packages that the core install leaves out."""

    @classmethod
    def needed(cls, feature: str, extra: str) -> "MissingExtra":
        return cls(
            f"{feature} needs aot-chain's `{extra}` extra: "
            f'in a clone, run pip install ".[{extra}]"'
        )
