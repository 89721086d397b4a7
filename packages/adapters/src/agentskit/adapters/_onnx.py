"""Creates ONNX Runtime sessions for the local models and embedders."""

import os
from pathlib import Path
from typing import Any


def create_session(graph_path: Path, thread_count: int = 0) -> Any:
    """A CPU session without telemetry. A `thread_count` of 0 uses every physical core."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    # First, since onnxruntime begins with one of numpy's inner modules. That breaks numpy for
    # good if another thread is importing it, as a vector store does during a first search.
    import numpy  # noqa: F401
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.enable_mem_pattern = False  # It would plan and keep a layout for every shape.
    # A spinning worker takes its core from the event loop and from other processes.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph_path, options, providers=["CPUExecutionProvider"])
