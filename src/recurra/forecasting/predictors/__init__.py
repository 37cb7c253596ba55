"""The models that forecast, each written once behind the interface in `base`."""
