"""What an operator does to a whole store. An engine loads this part only when it is asked for."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from treadle.engines.transfer import Transfer
from treadle.model.findings import Finding


class Admin(Transfer, Protocol):
    """Exports, imports, checks and backs up one store."""

    def examine(self) -> Iterator[Finding]:
        """Check the settings and the room on which the store's safety depends."""

    def back_up(self, target: Path, *, replace: bool) -> Path:
        """Copy the store while it is in use. Returns the file that was copied, or raises InvalidOption."""

    # An engine overrides the methods below only if they apply to it.

    def exists(self) -> bool:
        """Whether the namespace can be read without first being created. Asking creates nothing."""
        return True

    def examine_access(self) -> Iterator[Finding]:
        """Check the permissions that every other call needs, if connecting does not already say what they lack."""
        return iter(())
