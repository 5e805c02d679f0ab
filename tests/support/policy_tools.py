"""Ways to ask a trained network for its values that do not go through `relive.Policy`."""

import numpy as np
import onnxruntime
from helpers import command


def network_values(run, seen):
    """Of a `small_runs.Run`, for a batch of arrays by field, just as the network takes them."""
    arrays = {name: np.ascontiguousarray(rows) for name, rows in seen.items()}
    compiled = run.training._loop.compiled
    return compiled.acting(compiled.agent.act, arrays)()["values"].copy()


class Exported:
    def __init__(self, folder):
        self.said = command("export", folder, "--out", "policy.onnx")
        assert self.said.status == 0, self.said.err
        self._session = onnxruntime.InferenceSession("policy.onnx")
        self.inputs = [port.name for port in self._session.get_inputs()]

    def __call__(self, **inputs):
        """The actions and the values."""
        return self._session.run(None, {name: np.ascontiguousarray(rows) for name, rows in inputs.items()})
