"""The chat model for `hf:` model strings."""

from pathlib import Path

from aot_chain.local import tuned
from aot_chain.local.huggingface import TransformersDecoder
from aot_chain.local.sampling import Turns
from aot_chain.models.rewinding import RewindingChatModel


class HuggingFaceChatModel(RewindingChatModel):
    """The chat model behind the model string `hf:REPO_OR_FOLDER`."""

    decoder = staticmethod(TransformersDecoder)

    def _encode(self, turns: Turns, may_think: bool) -> tuple[list[int], int]:
        card = tuned.read_card(Path(self.model))
        if card and not card["base"]:
            # A model that we trained from scratch has never seen an instruction. Its template
            # leaves that out on purpose, so the text must not be moved into the user's turn.
            turns = [(role, text) for role, text in turns if role != "system"]
        return super()._encode(turns, may_think)

    @property
    def _llm_type(self) -> str:
        return "aot-chain-hf"
