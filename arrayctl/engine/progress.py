"""The progress of one call."""


class Progress:
    """Counters that another thread may poll. Override `add_note` to receive each note when it is added."""

    def __init__(self) -> None:
        self.total_bytes = 0
        self.done_bytes = 0
        self.total_files = 0
        self.done_files = 0

    def add_note(self, text: str) -> None:
        pass
