"""Why a value has no text to score, and the limits that every format shares."""

MAX_DEPTH = 100  # objects and lists inside one another
CAUSES = (
    *("too_large", "invalid_utf8", "invalid_json", "too_deep", "no_text", "not_a_string", "blank"),
    *("unknown_schema", "unsupported_schema", "invalid_avro"),
    "model_error",  # the scorer's, for a text on which the model raises
)


class Undecodable(Exception):
    """Its arguments are a cause and a reason."""
