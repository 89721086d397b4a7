"""Which answers a client may give to a pending call, and what each does."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial

from starlette.exceptions import HTTPException

from agentskit.core import ChatController, ConflictError, PendingCall, ToolError

from ._input import Answer, Decide
from ._users import CanApprove, User, call_hook


def is_question(call: PendingCall) -> bool:
    """Whether `call` waits for the user's own input: `ask_user`, or an MCP elicitation form."""
    return call.reason == "external" and call.name in {"ask_user", "elicitation"}


@dataclass(frozen=True, slots=True)
class AnswerPolicy:
    """The `ChatApp` options of the same names."""

    client_tools: frozenset[str]
    can_approve: CanApprove | None

    def is_client_call(self, call: PendingCall) -> bool:
        """Whether the client supplies the result of `call`."""
        return is_question(call) or (call.reason == "external" and call.name in self.client_tools)

    def match_answers(
        self, action: Decide, pending: Mapping[str, PendingCall]
    ) -> list[tuple[PendingCall, Answer]]:
        """The pending calls that `action` answers. A call's own id identifies only client calls."""
        matches = []
        for approval_id, call in pending.items():
            output = action.outputs.get(call.id) if self.is_client_call(call) else None
            if answer := action.answers.get(approval_id, output):
                matches.append((call, answer))
        return matches

    async def plan_answer(
        self, controller: ChatController, user: User, call: PendingCall, answer: Answer
    ) -> Callable[[], Awaitable[None]]:
        """The controller's action for `answer`. Raises if it misfits or is not the user's right."""
        if answer.kind == "deny":
            return partial(controller.deny, call.id, answer.value)
        if call.reason == "external":
            if not self.is_client_call(call):
                raise ConflictError(f"{call.name} can only be denied from here (external).")
            if answer.kind == "approve":
                raise ConflictError(f"{call.name} needs a result, not an approval.")
            result = ToolError(answer.value) if answer.kind == "error" else answer.value
            return partial(controller.resolve, call.id, result)
        if self.can_approve and await call_hook(self.can_approve, user, call) is not True:
            raise HTTPException(403, f"Only an operator can decide on {call.name}.")
        match call.reason, answer.kind:
            case "approval", "approve":
                return partial(controller.approve, call.id)
            case "outcome unknown", "output":
                note = f"The user confirmed that the call took effect. {answer.value}"
                return partial(controller.resolve, call.id, note.strip())
            case "outcome unknown", "error":
                note = f"The user confirmed that the call did not take effect. {answer.value}"
                return partial(controller.resolve, call.id, ToolError(note.strip()))
            case "outcome unknown", _:
                raise ConflictError(f"{call.name} may have run already. Say if it took effect.")
        raise ConflictError(f"{call.name} needs an approval or a denial, not a result.")
