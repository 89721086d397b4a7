"""The tool with which a model asks the user a question."""

from agentskit.core import Tool

MAX_QUESTION_CHARS = 4000
MAX_CHOICE_CHARS = 200
MAX_CHOICE_COUNT = 20


def create_ask_user_tool() -> Tool:
    """The tool `ask_user`, whose arguments are a `question` and optional `choices`.

    It has no function, so a call pauses the run with the question in `result.pending`. Answer it
    with `resume(run_id, results={call.id: answer})`. The answer may be any text: `choices` are
    suggestions.
    """
    question = {"type": "string", "minLength": 1, "maxLength": MAX_QUESTION_CHARS}
    choices = {
        "type": "array",
        "description": "Suggested answers. The user may give another.",
        "items": {"type": "string", "minLength": 1, "maxLength": MAX_CHOICE_CHARS},
        "maxItems": MAX_CHOICE_COUNT,
    }
    return Tool(
        "ask_user",
        "Ask the user one question and wait for the answer. Use it when you need information or "
        "a decision that only the user has.",
        {
            "type": "object",
            "properties": {"question": question, "choices": choices},
            "required": ["question"],
            "additionalProperties": False,
        },
    )
