"""What an adapter has learned about a conversation, stored in the conversation's replies.

Keeping it there makes it survive a restart, and leaves the adapter free of state.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from agentskit.core import Message, Opaque


@dataclass(slots=True)
class ConversationState:
    """Loaded from the latest reply, changed while a request is sent, and stored in its reply.

    The field names are stored.

    Attributes:
        omitted_attachments: The ids of attachments that the provider has refused.
        signature_epoch: How often the provider has refused the conversation's signatures.
        prefix_checksum: The checksum of the request, if its reply's reasoning is bound to it.
    """

    omitted_attachments: frozenset[str] = frozenset()
    signature_epoch: int = 0
    prefix_checksum: int | None = None

    @classmethod
    def load(cls, messages: Sequence[Message], label: str) -> ConversationState:
        """The state that the model `label` stored in the last assistant message, if any."""
        for message in reversed(messages):
            if message.role == "assistant":
                for part in message.parts:
                    if type(part) is Opaque and part.issuer == f"agentskit/{label}":
                        return cls(
                            frozenset(part.payload.get("omitted_attachments", ())),
                            part.payload.get("signature_epoch", 0),
                            part.payload.get("prefix_checksum"),
                        )
                break
        return cls()

    def create_part(self, label: str) -> Opaque | None:
        """The part that stores this state, or `None` if there is nothing to store."""
        if not (self.omitted_attachments or self.prefix_checksum):
            return None
        payload = {
            "omitted_attachments": sorted(self.omitted_attachments),
            "signature_epoch": self.signature_epoch,
            "prefix_checksum": self.prefix_checksum,
        }
        return Opaque(f"agentskit/{label}", {k: v for k, v in payload.items() if v})
