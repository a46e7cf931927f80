"""Computing the cost of model calls from the prices in the genai-prices library."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from aot_chain.search.call import Tokens

_PROVIDER_IDS = {"google_genai": "google", "bedrock": "aws", "bedrock_converse": "aws"}
"""The genai-prices id of each provider that LangChain names differently."""


@lru_cache(maxsize=64)
def _listing(provider: str | None, name: str) -> Any:
    from genai_prices import Usage, calc_price

    try:
        return calc_price(
            Usage(input_tokens=1), name, provider_id=_PROVIDER_IDS.get(provider or "", provider)
        )
    except LookupError:
        return None


def cost(provider: str | None, name: str, calls: Sequence[Tokens]) -> float | None:
    """Return what calls to a model cost in US dollars at list price, or None if that is unknown."""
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
