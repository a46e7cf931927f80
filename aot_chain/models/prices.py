"""What calls cost, where the genai-prices library knows the model."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from aot_chain.search.call import Tokens

_IDS = {"google_genai": "google", "bedrock": "aws", "bedrock_converse": "aws"}
"""LangChain's names of providers, where genai-prices has another."""


@lru_cache(maxsize=64)
def _listing(provider: str | None, name: str) -> Any:
    from genai_prices import Usage, calc_price

    try:
        return calc_price(
            Usage(input_tokens=1), name, provider_id=_IDS.get(provider or "", provider)
        )
    except LookupError:
        return None


def cost(provider: str | None, name: str, calls: Sequence[Tokens]) -> float | None:
    """US dollars at list price, or None if the price is unknown."""
    if not (listing := _listing(provider, name)):
        return None
    from genai_prices import Usage

    usages = (
        Usage(
            input_tokens=c.input,
            output_tokens=c.output,
            cache_read_tokens=c.cached,
            cache_write_tokens=c.cache_written,
        )
        for c in calls
    )
    return float(sum(listing.model_price.calc_price(usage)["total_price"] for usage in usages))
