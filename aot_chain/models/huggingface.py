"""The chat model for `hf:` model strings."""

from aot_chain.local.huggingface import TransformersDecoder
from aot_chain.models.rewinding import RewindingChatModel


class HuggingFaceChatModel(RewindingChatModel):
    """The chat model behind the model string `hf:REPO_OR_FOLDER`."""

    decoder = staticmethod(TransformersDecoder)

    @property
    def _llm_type(self) -> str:
        return "aot-chain-hf"
