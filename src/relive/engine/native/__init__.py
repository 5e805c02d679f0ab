"""The native executor: from a traced graph to machine code, with no compiler to install.

`operators` reads the graph as lazy `tensors`, `planner` fuses those into kernels and lays out their memory, `codegen`
writes each kernel's loops, and `schedule` shares them among `threads` and joins them into one call.
"""
