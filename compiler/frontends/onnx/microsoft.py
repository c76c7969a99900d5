"""The operators that ONNX Runtime's tools write, by their full names.

The onnx package has no schemas for them, so a converter's signature also gives the defaults.
"""

from tilewright.frontends.onnx import attention, compressed, fusions
from tilewright.frontends.onnx.contrib import DOMAIN
from tilewright.frontends.onnx.converter import Converters

_MODULES = (attention, compressed, fusions)
CONVERTERS: Converters = {
    f"{DOMAIN}.{name}": item for module in _MODULES for name, item in module.MICROSOFT.items()
}
CONVERTERS["SimplifiedLayerNormalization"] = fusions.simplified_layer_norm  # in ONNX's domain
