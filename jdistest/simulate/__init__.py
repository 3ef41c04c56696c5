"""Size, power and error studies: describe one, run it on every device, and keep the results.

Names load on first use, so the part that runs on the devices imports without pydantic.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
