"""An MCP server's instructions, as a section at the end of a tool's description."""

_HEADING_PREFIX = "Instructions of the MCP server "


def append_instructions(description: str, server_title: str, instructions: str) -> str:
    """`description`, followed by `instructions` under a heading."""
    heading = f"{_HEADING_PREFIX}{server_title}, for all of its tools:"
    return f"{description}\n\n{heading}\n{instructions}".lstrip()


def split_instructions(description: str) -> tuple[str, str]:
    """The tool's own description, and the section that `append_instructions` added, or ""."""
    own, separator, rest = f"\n\n{description}".partition(f"\n\n{_HEADING_PREFIX}")
    return own[2:], separator[2:] + rest
