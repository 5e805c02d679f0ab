"""One gradient of a workload, by each compiler that installs from PyPI and needs no system toolchain.

python benchmarks/compilers.py WORKLOAD [PYTHON]

PYTHON has onnx, iree-base-compiler, iree-base-runtime and apache-tvm. All get the same traced graph and one thread.
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import onnx


def iree(folder, arrays):
    import iree.compiler
    import iree.runtime

    importing = ["-m", "iree.compiler.tools.import_onnx", folder / "graph.onnx", "-o", folder / "graph.mlir"]
    subprocess.run([sys.executable, *importing], check=True)
    flags = ["--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O3"]
    code = iree.compiler.compile_file(str(folder / "graph.mlir"), target_backends=["llvm-cpu"], extra_args=flags)
    module = iree.runtime.load_vm_flatbuffer(code, driver="local-sync")
    placed = [iree.runtime.asdevicearray(module._context.config.device, one) for one in arrays]
    return lambda: module.relive(*placed)


def tvm(folder, arrays):
    os.environ["TVM_NUM_THREADS"] = "1"
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})
    module = tvm.relax.get_pipeline("zero")(from_onnx(onnx.load(folder / "graph.onnx")))
    machine = tvm.relax.VirtualMachine(tvm.compile(module, target), tvm.cpu())
    function, placed = machine["main"], [tvm.runtime.tensor(one) for one in arrays]
    return lambda: function(*placed)


def report(name, make):
    started = time.perf_counter()
    call = make()
    seconds, best = time.perf_counter() - started, min(timeit.repeat(call, number=10, repeat=20)) / 10
    print(f"{name}: {1e6 * best:,.0f} µs, after {seconds:.2f} s of compiling", flush=True)


def ours(workload, folder):
    """Times relive's two executors, and leaves the graph and its inputs in the folder."""
    os.environ["RELIVE_CACHE_DIR"] = str(folder)
    import torch

    import relive
    from relive.engine.native.compiler import compile_graph
    from relive.engine.pytree import map_leaves, named_leaves
    from relive.engine.runtime import bind, open_session

    config = Path(__file__).with_name("workloads") / f"{workload}.toml"
    loop = relive.Training(config=config, out=folder / "run", executor="eager")._loop
    engine, function, batch = loop.compiled.engine, loop.compiled.updaters[0]._differentiate, loop.learner.sampler.batch
    arguments = map_leaves(torch.from_numpy, batch)
    named = engine.tensors() | dict(named_leaves(arguments, "input"))
    trace, outputs = engine.record(function, arguments, named), engine.probe(function, batch)
    arrays = {name: one.detach().numpy() for name, one in named.items()}
    arrays |= {name: draw().numpy() for name, draw in trace.draws.items()}
    report("native", lambda: compile_graph(trace.model, arrays, outputs))
    report("ONNX Runtime", lambda: bind(open_session(trace.model.SerializeToString()), arrays, outputs))
    onnx.save(trace.model, folder / "graph.onnx")
    np.savez(folder / "inputs.npz", *(arrays[port.name] for port in trace.model.graph.input))


if __name__ == "__main__":
    if sys.argv[1] == "--peer":
        name, folder = sys.argv[2], Path(sys.argv[3])
        report(name, lambda: {"iree": iree, "tvm": tvm}[name](folder, list(np.load(folder / "inputs.npz").values())))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            ours(sys.argv[1], Path(scratch))
            for peer in ("iree", "tvm") if sys.argv[2:] else ():
                subprocess.run([sys.argv[2], __file__, "--peer", peer, scratch])
