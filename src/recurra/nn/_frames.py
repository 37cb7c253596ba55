"""Applies an image module to each frame of a clip."""

from torch import Tensor, nn

from recurra.kernels._spec import ShapeError, as_lengths
from recurra.nn._padding import Lengths, real_steps


class PerFrame(nn.Module):
    """Turns `(batch, time, height, width, channels)` clips into `(batch, time, features)`.

    Args:
        module: Takes `(frames, channels, height, width)`, as PyTorch's image layers do. Its output
            for each frame is flattened. It never sees a padded frame, so batch norm stays right.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor, lengths: Lengths = None) -> Tensor:
        """Return each frame's features, zero past a row's length."""
        if x.dim() != 5:
            raise ShapeError(f"Expected input of shape (batch, time, height, width, channels), got {tuple(x.shape)}.")
        batch, steps = x.shape[:2]
        if lengths is None:
            return self._features(x.flatten(0, 1)).unflatten(0, (batch, steps))
        real = real_steps(as_lengths(lengths, batch, steps), x).view(batch, steps)
        features = self._features(x[real])
        return features.new_zeros(batch, steps, features.shape[1]).index_put((real,), features)

    def _features(self, frames: Tensor) -> Tensor:
        return self.module(frames.permute(0, 3, 1, 2)).unsqueeze(-1).flatten(1)
