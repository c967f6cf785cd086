"""The error for a service that is away. Roles wait for it and start again."""


class Unavailable(Exception):
    def __init__(self, service: str, cause: object) -> None:
        lines = str(cause).strip().splitlines()
        super().__init__(f"{service} is unavailable: {lines[0] if lines else type(cause).__name__}")
        self.service = service
