"""A trainer's weights, laid out as an RL sampler holds them. See docs/rollout.md."""

from tensorferry.rollout.plan import Plan, stream
from tensorferry.rollout.trees import TensorSpec

__all__ = ["Plan", "TensorSpec", "stream"]
