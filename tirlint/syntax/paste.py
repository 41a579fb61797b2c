"""Undo what pasting does, keeping every offset."""


def clean(text: str, prefix: str) -> str:
    return text
