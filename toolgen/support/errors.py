"""The one exception that users see."""


class ToolgenError(Exception):
    """Bad input or a missing tool. The message names the cause and the way out, and is shown without a traceback."""
