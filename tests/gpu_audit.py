"""Asks, on a machine without a GPU, what would go wrong on one.

TensorFlow's kernel registry says which ops have GPU kernels and which of their arguments live in host memory.
JAX can lower a program for CUDA anywhere.
"""

import collections
import contextlib
import functools
import re

# Loop counters and shapes belong on the host. Anything larger is data.
MOST_HOST_VALUES = 8
CONSTANT, HOST, DEVICE = "constant", "host", "device"


@functools.cache
def _gpu_kernels():
    from tensorflow.python.framework import kernels  # the registry has no documented name

    found = collections.defaultdict(list)
    for kernel in sorted(kernels.get_all_registered_kernels().kernel, key=lambda kernel: kernel.device_type != "GPU"):
        if kernel.device_type in ("GPU", "DEFAULT") and not kernel.label:
            found[kernel.op].append(kernel)
    return found


def gpu_kernel(op_type, types):
    """The kernel that a GPU would run, or None. `types` gives the type number of an attribute."""
    for kernel in _gpu_kernels()[op_type]:
        if all(types(rule.name) in rule.allowed_values.list.type for rule in kernel.constraint):
            return kernel
    return None


def can_live_on_gpu(dtype):
    return gpu_kernel("VarHandleOp", lambda _: dtype.as_datatype_enum) is not None


def _named(op, arguments, tensors):
    """Pairs each tensor with the name of the argument that it belongs to."""
    names = []
    for argument in arguments:
        count = op.get_attr(argument.number_attr) if argument.number_attr else 1
        names += [argument.name] * (len(op.get_attr(argument.type_list_attr)) if argument.type_list_attr else count)
    return zip(names, tensors, strict=True)


def _is_data(tensor):
    size = tensor.shape.num_elements()
    return tensor.dtype.name != "resource" and (size is None or size > MOST_HOST_VALUES)


def _walk(graph, given, functions, faults):
    """Follows where each tensor lives, and notes each copy between host and device. Returns the outputs' places."""
    places = {tensor.name: place for tensor, place in zip(graph.inputs, given, strict=True)}
    for op in graph.get_operations():
        inputs = [places[tensor.name] for tensor in op.inputs]
        if op.type == "Placeholder":
            continue
        if op.type in ("ReadVariableOp", "AssignVariableOp") and not can_live_on_gpu(op.get_attr("dtype")):
            faults.add(f"a variable of {op.get_attr('dtype').name} cannot live on a GPU")
        if op.type in ("While", "StatelessWhile"):
            carried = [HOST if tensor.dtype.name == "int32" else DEVICE for tensor in op.inputs]
            if _walk(functions(op, "cond"), carried, functions, faults) == [DEVICE]:
                faults.add("a loop waits for the device to say whether to go on")
            _walk(functions(op, "body"), carried, functions, faults)
            outputs = carried
        elif op.type in ("If", "StatelessIf"):
            if inputs[0] == DEVICE:
                faults.add("a branch waits for the device")
            _walk(functions(op, "else_branch"), inputs[1:], functions, faults)
            outputs = _walk(functions(op, "then_branch"), inputs[1:], functions, faults)
        elif op.type in ("PartitionedCall", "StatefulPartitionedCall"):
            outputs = _walk(functions(op, "f"), inputs, functions, faults)
        elif op.type == "Identity":
            outputs = inputs  # pruned before the graph runs
        elif op.type in ("Shape", "ShapeN") or (set(inputs) <= {CONSTANT} and not op.op_def.is_stateful):
            outputs = [CONSTANT] * len(op.outputs)  # folded before the graph runs
        else:
            outputs = _run_kernel(op, places, faults)
        places |= {tensor.name: place for tensor, place in zip(op.outputs, outputs, strict=True)}
    return [places[tensor.name] for tensor in graph.outputs]


def _run_kernel(op, places, faults):
    label = f"{op.type}({', '.join(tensor.dtype.name for tensor in op.inputs)})"
    kernel = gpu_kernel(op.type, lambda name: op.node_def.attr[name].type)
    if kernel is None:
        if any(places[tensor.name] == DEVICE or _is_data(tensor) for tensor in op.inputs):
            faults.add(f"{label} has no GPU kernel")
        return [HOST] * len(op.outputs)
    for name, tensor in _named(op, op.op_def.input_arg, op.inputs):
        place, wants_host = places[tensor.name], name in kernel.host_memory_arg
        if wants_host and place == DEVICE and tensor.dtype.name != "resource":
            faults.add(f"{label} copies `{name}` to the host")
        if place == HOST and _is_data(tensor):
            faults.add(f"{label} takes data from the host")
    return [
        HOST if name in kernel.host_memory_arg else DEVICE for name, _ in _named(op, op.op_def.output_arg, op.outputs)
    ]


def graph_faults(function):
    """What keeps a concrete function from running wholly on a GPU, with or without XLA."""
    from tensorflow.python.framework.function_def_to_graph import function_def_to_graph

    @functools.cache
    def functions(op, attribute):
        with function.graph.as_default():
            return function_def_to_graph(library[op.get_attr(attribute).name], propagate_device_spec=True)

    library = {entry.signature.name: entry for entry in function.graph.as_graph_def().library.function}
    faults = set()
    _walk(
        function.graph, [HOST if x.dtype.name == "int32" else DEVICE for x in function.graph.inputs], functions, faults
    )
    return faults


def lowering_faults(lower):
    """What keeps a JAX program from running wholly on a GPU."""
    try:
        text = lower().as_text()
    except ValueError as error:  # a callback to this host cannot be lowered for another platform
        return {f"it does not lower for CUDA: {error}"}
    calls = set(re.findall(r"custom_call @(\w+)|stablehlo\.(send|recv|infeed|outfeed)\b", text))
    return {f"{target or op} leaves the device" for target, op in calls if op or re.search("callback|lapack", target)}


@contextlib.contextmanager
def audited(backend, patch):
    """Gives a list that gains the set of faults of each program that the package traces."""
    programs = []
    with patch.context() as patch:
        if backend == "tensorflow":
            import tensorflow as tf

            kind = type(tf.function(lambda: None))
            trace = kind.get_concrete_function

            def get_concrete_function(self, *args, **kwargs):
                function = trace(self, *args, **kwargs)
                if getattr(self.python_function, "__module__", "").startswith("keras_dbn.backend"):
                    programs.append(graph_faults(function))
                return function

            patch.setattr(kind, "get_concrete_function", get_concrete_function)
        elif backend == "jax":
            import jax

            jit = jax.jit

            def lowering_jit(function, **options):
                program, lowered = jit(function, **options), []
                if not getattr(function, "__module__", "").startswith("keras_dbn.backend"):
                    return program

                def run(*args):
                    if not lowered:
                        lowered.append(True)
                        traced = program.trace(*args)  # an error here is the caller's, on any device
                        programs.append(lowering_faults(lambda: traced.lower(lowering_platforms=("cuda",))))
                    return program(*args)

                return run

            patch.setattr(jax, "jit", lowering_jit)
        yield programs
