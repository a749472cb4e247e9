"""What an operator does to a whole store. An engine loads this part only when it is asked for."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from treadle.engines.transfer import Transfer
from treadle.model.findings import Finding


class Admin(Protocol):
    transfer: Transfer

    def exists(self) -> bool:
        """Whether the namespace can be read without first being created. Asking creates nothing."""

    def examine_access(self) -> Iterator[Finding]:
        """Check the permissions that every other call needs."""

    def examine(self) -> Iterator[Finding]:
        """Check the settings and the room on which the store's safety depends."""

    def back_up(self, target: Path, *, replace: bool) -> Path:
        """Copy the store while it is in use. Returns the file that was copied, or raises InvalidOption."""
