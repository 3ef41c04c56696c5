"""Learn a distribution from a class: covers, learners and robust count fits."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, submodules=["covers"])[0]
