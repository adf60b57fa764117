"""The reference of a model's ops, which is their own framework."""

import os

# Otherwise onnxruntime starts to report to its maker as it is imported, before any call could stop it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
