"""scikit-learn's metadata routing. Its own base class would do, but importing that takes as long as a short fit."""

import copy
import inspect
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from sklearn.utils.metadata_routing import MetadataRequest


class WeightRequests:
    """Tells pipelines and searches whether to pass a `sample_weight` to `fit` and `score`."""

    def get_metadata_routing(self) -> "MetadataRequest":
        """What has been requested. Until then, passing a weight through a router is an error, as in scikit-learn."""
        from sklearn.utils.metadata_routing import MetadataRequest

        if (request := getattr(self, "_metadata_request", None)) is not None:  # the name that `clone` carries over
            return copy.deepcopy(request)
        request = MetadataRequest(owner=type(self).__name__)
        for method in ("fit", "score"):
            if "sample_weight" in inspect.signature(getattr(self, method)).parameters:
                getattr(request, method).add_request(param="sample_weight", alias=None)
        return request

    def set_fit_request(self, *, sample_weight: bool | str | None) -> Self:
        """Say whether `fit` takes the weights, or under which name."""
        return self._requesting("fit", sample_weight)

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Say whether `score` takes the weights, or under which name."""
        return self._requesting("score", sample_weight)

    def _requesting(self, method: str, alias: bool | str | None) -> Self:
        self._metadata_request = self.get_metadata_routing()
        getattr(self._metadata_request, method).add_request(param="sample_weight", alias=alias)
        return self
