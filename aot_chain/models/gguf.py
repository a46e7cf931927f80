"""The chat model for `gguf:` model strings."""

from aot_chain.local.gguf import LlamaDecoder
from aot_chain.models.rewinding import RewindingChatModel


class GgufChatModel(RewindingChatModel):
    """The chat model behind the model string `gguf:FILE`."""

    decoder = staticmethod(LlamaDecoder)

    @property
    def _llm_type(self) -> str:
        return "aot-chain-gguf"
