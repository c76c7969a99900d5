"""Search spaces, default rules and loop nests. Nothing here touches files or processes."""

from tilewright.schedules.space import Space

__all__ = ["Space"]
