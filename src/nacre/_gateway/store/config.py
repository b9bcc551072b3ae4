"""`[database]` in the gateway's settings."""

import msgspec


class Storage(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """It names where secrets are, and holds none. Files are named from the gateway's folder."""

    url_file: str = ""  # PostgreSQL's URL. With neither of these two, SQLite in the folder
    url_env: str = ""
    key_file: str = ""  # without it, gateway.key, which is made for a new database
    previous_key_file: str = ""

    def __post_init__(self) -> None:
        if self.url_file and self.url_env:
            raise ValueError("`url_file` and `url_env` both name the URL: leave one out")
        if any("://" in each or "\0" in each for each in msgspec.structs.astuple(self)):
            raise ValueError("each of these is the name of a file or a variable, not its content")

    @property
    def secret_files(self) -> tuple[str, ...]:
        """No sandbox may see these."""
        return self.url_file, self.key_file, self.previous_key_file
