"""Warnings and notes, as text for people with a code and fields for programs."""

from collections.abc import Callable
from typing import Self


class Message(str):
    """A string that also has a `code`, such as `deletes-volumes`, and the `fields` that its text was made from."""

    code: str
    fields: dict[str, str]

    def __new__(cls, text: str, code: str = "other", /, **fields: object) -> Self:
        message = super().__new__(cls, text)
        message.code, message.fields = code, {name: str(value) for name, value in fields.items()}
        return message

    def changed(self, change: Callable[[str], str]) -> Self:
        """The message with its text and each field passed through `change`."""
        return type(self)(change(str(self)), self.code, **{name: change(each) for name, each in self.fields.items()})


def as_message(text: str) -> Message:
    return text if isinstance(text, Message) else Message(text)
