"""Takes the bytes of a user's file; gives the name of their encoding, or None if they are not text."""

# No multi-byte legacy encoding: on so little text one is easily guessed wrongly, and swallows separators.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def encoding_of(content: bytes) -> str | None:
    import chardet

    return chardet.detect(content, max_bytes=len(content) or 1, include_encodings=_ENCODINGS)["encoding"]
