"""Files and graphs in, scores out. `earmark export` copies these modules, so they import
only NumPy, ONNX Runtime, PyAV and soxr.
"""
