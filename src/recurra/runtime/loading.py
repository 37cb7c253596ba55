"""`load`: from a model file to the estimator that was saved."""

from typing import IO, Any

# Importing the estimators declares every type that a file may hold.
import recurra.forecasting.baselines
import recurra.forecasting.detection.detector
import recurra.forecasting.forecaster
import recurra.legacy.ensemble
import recurra.legacy.kept
import recurra.sequences.estimators
import recurra.sequences.generating  # noqa: F401
from recurra.errors import InputError
from recurra.networks.specifications import Network
from recurra.store import storage
from recurra.store.records import Record, built


def load(file: storage.File | IO[bytes], network: Network | None = None, *, frames: Network | None = None) -> Any:
    """Read a model that `save` wrote. No code in the file is run.

    Args:
        network, frames: If the model was fitted with your own module as this setting, one of the same architecture.
            Its weights come from the file.
    """
    content = storage.read(file, "model")
    with storage.restoring(file):
        settings = content["estimator"].fields
        for name, module in (("network", network), ("frames", frames)):
            if isinstance(own := settings.get(name), Record) and own.tag == "supplied":
                if module is None:
                    raise InputError(
                        f"it was fitted with your own module, {own.fields['name']}. "
                        f"Pass one like it: load(file, {name}=...)."
                    )
                settings[name] = module
            elif module is not None:
                raise InputError(f"it was not fitted with your own module as {name}, so leave {name}= out.")
        model = built(content["estimator"])
        model.notes_, model._identity = content["notes"], content["identity"]
        model._restore(built(content["fitted"], {"supplied": network}))
    return model
