"""For each dialect, a reply that is not streamed: "Hello" and two calls."""

_CALLS = [{"id": name, "name": "refund", "arguments": '{"order": 7}'} for name in "ab"]
WHOLE = {
    "openai-chat": {
        "choices": [
            {
                "message": {
                    "content": "Hello",
                    "tool_calls": [{"id": call["id"], "function": call} for call in _CALLS],
                },
                "finish_reason": "tool_calls",
            }
        ],
        "usage": {
            "prompt_tokens": 910,
            "completion_tokens": 5,
            "prompt_tokens_details": {"cached_tokens": 900},
        },
    },
    "openai": {
        "status": "completed",
        "error": None,
        "output": [
            {"type": "message", "content": [{"type": "output_text", "text": "Hello"}]},
            *({"type": "function_call", "call_id": call["id"], **call} for call in _CALLS),
        ],
        "usage": {
            "input_tokens": 910,
            "output_tokens": 5,
            "input_tokens_details": {"cached_tokens": 900},
        },
    },
    "anthropic": {
        "content": [
            {"type": "text", "text": "Hello"},
            *(
                {"type": "tool_use", "id": id, "name": "refund", "input": {"order": 7}}
                for id in "ab"
            ),
        ],
        "stop_reason": "tool_use",
        "usage": {"input_tokens": 10, "cache_read_input_tokens": 900, "output_tokens": 5},
    },
    "gemini": {
        "candidates": [
            {
                "content": {
                    "parts": [
                        {"text": "Hello"},
                        *(
                            {"functionCall": {"id": id, "name": "refund", "args": {"order": 7}}}
                            for id in "ab"
                        ),
                    ]
                },
                "finishReason": "STOP",
            }
        ],
        "usageMetadata": {
            "promptTokenCount": 910,
            "cachedContentTokenCount": 900,
            "candidatesTokenCount": 5,
        },
    },
}
