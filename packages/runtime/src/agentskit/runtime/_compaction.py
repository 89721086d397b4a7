"""Context compaction: replacing the start of a conversation with a note, in large and rare steps.

A request is a pure function of the conversation and a `CompactionState`. The state changes only
when a limit is exceeded, so in between each request extends the previous one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from agentskit.core import Compacted, ContextOverflowError, Message, Request, Tool, ToolResult

from ._compaction_note import SKILL_TOOL_NAME, NoteBuilder
from ._compaction_state import (
    CompactionState,
    create_step_key,
    find_recorded_event,
    load_state,
    store_state,
)
from ._conversation import Conversation
from ._resolved import ResolvedConfig
from ._sizes import count_message_tokens, count_request_tokens, truncate_result
from ._summaries import Summariser
from ._window import subtract_reply_reserve
from .durable import OperationScope, StepExecutor, operation

_ACKNOWLEDGEMENT = Message.assistant("Understood.")  # Keeps roles alternating after the note.
_DEFAULT_BUDGET_TOKENS = 24_000  # Sizes the note and the summary if `messages` is the limit.
_MIN_OVERFLOW_NOTE_TOKENS = 1000
_MIN_RESULT_CHARS = 200
_MIN_WINDOW_TOKENS = 1024  # For a smaller request, a remote executor does not look up the window.


@operation
async def get_model_window(scope: OperationScope[ResolvedConfig]) -> int | None:
    """The adapter's `context_window`."""
    return getattr(scope.target.agent.adapter, "context_window", None)


class Compactor:
    """Selects the messages of one run's requests."""

    def __init__(
        self,
        executor: StepExecutor,
        config: ResolvedConfig,
        conversation: Conversation,
        tools: Sequence[Tool],
    ) -> None:
        self._executor, self._config, self._tools = executor, config, tools
        self._conversation, self._messages = conversation, conversation.messages
        self._window, self._count = config.agent.context_window, config.agent.context_window.count
        self._state = CompactionState()
        self._note: list[Message] = []
        self._note_builder: NoteBuilder | None = None
        # The request's messages, which cover the first `_covered_count` of the conversation.
        self._selected, self._covered_count = [*config.examples], 0
        # The tokens of the first `_measured_count` of them, with the instructions and schemas.
        self._tokens = self._measured_count = 0
        self._base_tokens: int | None = None
        self._model_window: int | None = None
        self._overflow_limit: int | None = None
        self._token_limit = self._window.tokens
        self._request_count = 0
        self._window_lookup_request: int | None = None

    async def select_messages(self, overflow: ContextOverflowError | None) -> tuple[Message, ...]:
        """The messages of the next request.

        `overflow` is the provider's refusal of the previous one. It is raised if that is minimal.
        """
        self._conversation.update()
        if not self._request_count and len(self._messages) > 1:
            self._restore_state()
        self._selected += self._messages[self._covered_count :]
        self._covered_count = len(self._messages)
        if self._executor.is_local:  # The attribute may change with any request.
            model_window = getattr(self._config.agent.adapter, "context_window", None)
        else:
            model_window = await self._look_up_model_window()
        if model_window != self._model_window:
            self._model_window = model_window
            self._update_token_limit()
        if overflow:
            await self._recover_from_overflow(overflow)
        elif self._exceeds_token_limit(self._token_limit) or self._exceeds_message_limit():
            await self._compact(self._token_limit)
        self._request_count += 1
        return tuple(self._selected)

    # Limits

    async def _look_up_model_window(self) -> int | None:
        """A remote program is replayed, so it reads the window in an operation.

        It does so at most twice: some adapters learn their window from their first request.
        """
        lookup = self._window_lookup_request
        is_due = lookup is None or (lookup == 0 and self._request_count > 0)
        if is_due and self._window.tokens is None and self._measure_request() > _MIN_WINDOW_TOKENS:
            self._window_lookup_request = self._request_count
            return await self._executor.run_operation(get_model_window)
        return self._model_window

    def _update_token_limit(self) -> None:
        limit = self._window.tokens
        if limit is None and self._model_window:
            limit = subtract_reply_reserve(self._model_window, self._config.settings.max_tokens)
            if self._count_base_tokens() > limit * 3 // 4:
                limit = None  # Too close to call from an estimate, so the provider decides.
        if self._overflow_limit is not None:
            limit = min(limit or self._overflow_limit, self._overflow_limit)
        self._token_limit = limit

    def _exceeds_token_limit(self, limit: int | None) -> bool:
        return limit is not None and self._measure_request() > limit

    def _exceeds_message_limit(self) -> bool:
        if self._window.messages is None:
            return False
        state, history_length = self._state, self._conversation.history_length
        message_count = history_length - state.dropped + (0 <= state.task_index < history_length)
        return message_count > self._window.messages

    def _count_base_tokens(self) -> int:
        """The tokens that are never compacted: instructions, schemas, examples and the task."""
        if self._base_tokens is None:
            config, task_index = self._config, self._conversation.task_index
            schema = config.output_type.schema if config.output_type else None
            request = Request((), config.system, self._tools, output_schema=schema)
            self._tokens = self._base_tokens = count_request_tokens(request, self._count)
            task = self._messages[task_index : task_index + 1]
            self._base_tokens += self._sum_tokens([*config.examples, *task])
        return self._base_tokens

    def _measure_request(self) -> int:
        """The tokens of the request. Only messages added since the last call are counted."""
        if self._base_tokens is None:
            self._count_base_tokens()
        for message in self._selected[self._measured_count :]:
            self._tokens += count_message_tokens(message, self._count)
        self._measured_count = len(self._selected)
        return self._tokens

    def _sum_tokens(self, messages: Sequence[Message]) -> int:
        return sum([count_message_tokens(message, self._count) for message in messages])

    # Compacting

    async def _recover_from_overflow(self, overflow: ContextOverflowError) -> None:
        refused_tokens, base_tokens = self._measure_request(), self._count_base_tokens()
        self._overflow_limit = base_tokens + (refused_tokens - base_tokens) * 3 // 4
        self._update_token_limit()
        dropped, limit = self._state.dropped, self._token_limit or 0
        await self._compact(limit)
        if self._state.dropped == dropped and self._measure_request() >= refused_tokens:
            await self._compact_to_minimum(limit)
            if self._measure_request() >= refused_tokens:
                raise overflow

    async def _compact(self, limit: int | None) -> None:
        """Move to a state within the limits. `budget` is what they allow beside the base tokens.

        The note takes up to half of it, and the messages that stay about a third.
        """
        self._check_explicit_limit(self._count_base_tokens())
        budget = _DEFAULT_BUDGET_TOKENS if limit is None else limit - self._count_base_tokens()
        dropped, result_chars = self._apply_message_limit(), self._state.result_chars
        note_tokens = min(budget, _DEFAULT_BUDGET_TOKENS) // 2
        if self._exceeds_token_limit(limit):
            note_tokens = budget // 2
            if limit == self._overflow_limit:  # A guess must not cost the record of effects.
                note_tokens = max(note_tokens, _MIN_OVERFLOW_NOTE_TOKENS)
            dropped, result_chars = self._select_tail(dropped, budget, note_tokens)
        await self._drop_messages(dropped, limit, note_tokens, result_chars)
        if self._window.tokens is not None and self._exceeds_token_limit(self._window.tokens):
            await self._compact_to_minimum(self._window.tokens)
            self._check_explicit_limit(self._measure_request())

    async def _compact_to_minimum(self, limit: int) -> None:
        """Keep only the last round, and shrink the note to what that leaves of `limit`."""
        budget = limit - self._count_base_tokens()
        newest = [self._truncate_results(m, _MIN_RESULT_CHARS, 0) for m in self._list_newest()]
        free_tokens = budget - self._sum_tokens([*newest, _ACKNOWLEDGEMENT, Message.user("")])
        note_tokens = max(min(budget // 2, free_tokens), 0)
        await self._drop_messages(self._conversation.find_last_round(), limit, note_tokens, {})

    async def _drop_messages(
        self, dropped: int, limit: int | None, note_tokens: int, result_chars: Mapping[str, int]
    ) -> None:
        previous, task_index = self._state, self._conversation.task_index
        event = await self._record_compaction(dropped, limit or _DEFAULT_BUDGET_TOKENS)
        self._apply_state(CompactionState.create(event, task_index, note_tokens, result_chars))
        if limit is not None and (excess := self._measure_request() - limit) > 0:
            # The newest results are still unread, so they are truncated last.
            # Steering messages may follow them.
            index = min(self._conversation.find_last_round() + 1, len(self._messages) - 1)
            budget = self._sum_tokens([self._selected[index - len(self._messages)]]) - excess
            if max_chars := self._find_result_chars(index, budget, note_tokens):
                result_chars = {**self._state.result_chars, str(index): max_chars}
                self._apply_state(replace(self._state, result_chars=result_chars))
        if self._state != previous:
            store_state(self._conversation, self._state, self._window, self._executor.program.model)

    def _check_explicit_limit(self, tokens: int) -> None:
        if self._window.tokens is not None and tokens > self._window.tokens:
            raise ContextOverflowError(
                f"The instructions, tools, task and last step take about {tokens} tokens, but "
                f"ContextWindow has tokens={self._window.tokens}. Shorten them, or raise tokens."
            )

    def _list_newest(self) -> list[Message]:
        """The messages of the last round, apart from the task."""
        start = self._conversation.find_last_round()
        return self._messages[start + (start == self._conversation.task_index) :]

    def _apply_message_limit(self) -> int:
        """The number of messages to drop for `ContextWindow.messages`."""
        dropped, history_length = self._state.dropped, self._conversation.history_length
        if self._window.messages is None or history_length - dropped <= self._window.messages:
            return dropped
        # Once a session has reached the limit, it drops half of it at a time.
        min_dropped = dropped + self._window.messages // 2 if dropped else 0
        indexes = range(max(history_length - self._window.messages, min_dropped), history_length)
        return next(filter(self._conversation.is_boundary, indexes), history_length)

    def _select_tail(
        self, min_dropped: int, budget: int, note_tokens: int
    ) -> tuple[int, dict[str, int]]:
        """The number of messages to drop, and the truncation of older results among the rest."""
        conversation, dropped = self._conversation, self._conversation.find_last_round()
        free_tokens = budget - self._sum_tokens(self._note)
        tail_tokens = self._sum_tokens(self._list_newest())
        if tail_tokens > budget:  # They are truncated in any case, so they displace less.
            tail_tokens = 0
        result_chars: dict[str, int] = {}
        for index in range(dropped - 1, min_dropped - 1, -1):
            message = self._messages[index]
            if max_chars := self._find_result_chars(index, budget // 8, note_tokens):
                result_chars[str(index)] = max_chars
                message = self._truncate_results(message, max_chars, note_tokens)
            if index != conversation.task_index:
                tail_tokens += count_message_tokens(message, self._count)
            if tail_tokens > free_tokens * 3 // 5:
                return dropped, result_chars
            if tail_tokens <= free_tokens // 3 and conversation.is_boundary(index):
                dropped = index
        return min_dropped, result_chars  # Truncation alone frees enough.

    def _find_result_chars(self, index: int, budget: int, note_tokens: int) -> int | None:
        """The length of results at which message `index` fits in `budget`; `None` if it does."""
        message = truncated = self._messages[index]
        lengths = [len(part.text) for part in message.parts if isinstance(part, ToolResult)]
        max_chars = max(lengths, default=0)
        while max_chars > _MIN_RESULT_CHARS and (
            (tokens := count_message_tokens(truncated, self._count)) > budget
        ):
            max_chars = max(_MIN_RESULT_CHARS, int(max_chars * min(0.9, budget / tokens)))
            truncated = self._truncate_results(message, max_chars, note_tokens)
        return None if truncated == message else max_chars

    def _truncate_results(self, message: Message, max_chars: int, note_tokens: int) -> Message:
        """A skill's instructions stay whole if they would fit in the note."""
        parts = [
            truncate_result(part, max_chars)
            if isinstance(part, ToolResult)
            and (part.name != SKILL_TOOL_NAME or self._count(part.text) > note_tokens)
            else part
            for part in message.parts
        ]
        return replace(message, parts=tuple(parts))

    async def _record_compaction(self, dropped: int, limit: int) -> Compacted:
        """Record that `dropped` messages are replaced, with their summary."""
        executor, event = self._executor, Compacted(self._state.dropped, self._state.summary)
        summariser = Summariser(executor, limit, self._count) if self._window.summariser else None
        while event.dropped < dropped:
            if summariser:
                event = await summariser.summarise_batch(
                    self._conversation.list_stored_messages(), event, dropped
                )
            else:
                event = replace(event, dropped=dropped)
            key = create_step_key(self._conversation, event.dropped)
            await executor.emit(executor.record(key, event))
        return event

    # Applying and restoring the state

    def _build_note(self, state: CompactionState) -> list[Message]:
        if not state.dropped:
            return []
        self._note_builder = self._note_builder or NoteBuilder(self._tools, self._count)
        text = self._note_builder.build_note(
            self._messages, state.dropped, state.summary, state.note_tokens, state.task_index
        )
        precedes_user = state.task_index >= 0 or self._messages[state.dropped].role == "user"
        return [Message.user(text), _ACKNOWLEDGEMENT] if precedes_user else [Message.user(text)]

    def _apply_state(self, state: CompactionState) -> None:
        tail = self._messages[state.dropped :]
        for key, max_chars in state.result_chars.items():
            index = int(key) - state.dropped
            tail[index] = self._truncate_results(tail[index], max_chars, state.note_tokens)
        task = self._messages[state.task_index : state.task_index + 1]
        self._tokens -= self._sum_tokens(self._selected[: self._measured_count])
        self._note = self._build_note(state)
        self._selected = [*self._config.examples, *self._note, *task, *tail]
        self._state, self._covered_count, self._measured_count = state, len(self._messages), 0

    def _restore_state(self) -> None:
        conversation, model = self._conversation, self._executor.program.model
        state = load_state(conversation, self._window, model)
        # An interrupted step has recorded its summaries, but has no reply to hold its state.
        min_dropped = state.dropped + 1 if state else 1
        if event := find_recorded_event(conversation, self._executor.log.records, min_dropped):
            note_tokens = (self._window.tokens or _DEFAULT_BUDGET_TOKENS) // 2
            state = CompactionState.create(event, conversation.task_index, note_tokens, {})
            store_state(conversation, state, self._window, model)
        if state:
            self._apply_state(state)
