"""scikit-learn's metadata routing. Its own base class would do, but importing that takes as long as a short fit."""

import copy
import inspect
from typing import TYPE_CHECKING, Self

from recurra.errors import require_choice

if TYPE_CHECKING:
    from sklearn.utils.metadata_routing import MetadataRequest


class MetadataRequests:
    """Tells pipelines and searches whether to pass a `sample_weight` to `fit` and `score`, and `groups` to `fit`."""

    def get_metadata_routing(self) -> "MetadataRequest":
        """What has been requested. Until then, passing either through a router is an error, as in scikit-learn."""
        from sklearn.utils.metadata_routing import MetadataRequest

        if (request := getattr(self, "_metadata_request", None)) is not None:  # the name that `clone` carries over
            return copy.deepcopy(request)
        request = MetadataRequest(owner=type(self).__name__)
        for method in ("fit", "score"):
            for name in {"sample_weight", "groups"} & set(inspect.signature(getattr(self, method)).parameters):
                getattr(request, method).add_request(param=name, alias=None)
        return request

    def set_fit_request(self, **aliases: bool | str | None) -> Self:
        """Say whether `fit` takes `sample_weight` and `groups`, or under which names."""
        return self._requesting("fit", aliases)

    def set_score_request(self, **aliases: bool | str | None) -> Self:
        """Say whether `score` takes `sample_weight`, or under which name."""
        return self._requesting("score", aliases)

    def _requesting(self, method: str, aliases: dict[str, bool | str | None]) -> Self:
        request = self.get_metadata_routing()
        for name, alias in aliases.items():
            require_choice(f"What {method} requests", name, getattr(request, method).requests)
            getattr(request, method).add_request(param=name, alias=alias)
        self._metadata_request = request
        return self
