"""How a result travels in a message: as plain, versioned JSON under one metadata key."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, UsageMetadata

from aot_chain.result import Result

KEY = "aot_chain"


def message_fields(result: Result) -> dict[str, Any]:
    """A message has no `usage_metadata` where the usage is unknown."""
    fields: dict[str, Any] = {
        "response_metadata": {KEY: result.model_dump(mode="json", exclude={"text"})}
    }
    read, written = result.usage.input_tokens, result.usage.output_tokens
    if read is not None and written is not None:
        total = read + written
        fields["usage_metadata"] = UsageMetadata(
            input_tokens=read, output_tokens=written, total_tokens=total
        )
    return fields


def stored_result(message: BaseMessage) -> dict[str, Any] | None:
    """The whole Result as JSON, if the message is one of ours."""
    stored = message.response_metadata.get(KEY)
    return {**stored, "text": str(message.text)} if stored else None


def as_message(given: Any) -> Any:
    """A result's JSON data as the message that carried it. Anything else is left as it is."""
    if isinstance(given, dict) and {"task", "status"} <= given.keys():
        return AIMessage(given.get("text", ""), response_metadata={KEY: given})
    return given
