"""Figures and the HTML page, from plain tables."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, ["figures"])[0]  # for `recurra.figures`
