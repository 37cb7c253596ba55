"""The file of a pretrained network: its weights, with its architecture as JSON beside them."""

import json
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path

import safetensors.torch

from recurra.estimator import rebuilt
from recurra.forecasting.predictors.pretrained.architecture import Architecture
from recurra.forecasting.predictors.pretrained.network import PretrainedNetwork


def write_network(network: PretrainedNetwork, file: Path) -> None:
    metadata = {"architecture": json.dumps(asdict(network.architecture))}
    safetensors.torch.save_file(network.state_dict(), file, metadata)


def read_network(file: Path) -> PretrainedNetwork:
    with safetensors.safe_open(file, "pt") as opened:
        fields = json.loads(opened.metadata()["architecture"])
    fields = {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
    return rebuilt(partial(PretrainedNetwork, Architecture(**fields)), safetensors.torch.load_file(file))


@cache
def shipped_network() -> PretrainedNetwork:
    """The network that comes with the package. All models share it, so it must not be changed."""
    return read_network(Path(__file__).with_name("weights.safetensors")).requires_grad_(False)
