"""Hold a model to a thinking budget, and split its streamed response into thinking and answer."""

from tokstat.reasoning.budget import ThinkingBudgetProcessor
from tokstat.reasoning.parser import ThinkingStreamParser

__all__ = ["ThinkingBudgetProcessor", "ThinkingStreamParser"]
