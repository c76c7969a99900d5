"""How a case ended."""

from typing import Literal

Status = Literal["ok", "wrong", "crashed", "hung", "failed_to_build", "unsupported"]
