"""PyTorch, which runs op by op."""

import contextlib
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import torch
from keras import ops

from keras_dbn.backend.interface import Backend, Body, Flat, Program, Tensor, Variables


class Torch(Backend):
    word = "int32"  # its unsigned types have no arithmetic
    compiles_by_default = False  # torch.compile needs a C++ compiler and takes minutes
    exports_saved_model = False

    def on_accelerator(self) -> bool:
        return torch.cuda.is_available()

    def on_host(self, x: Tensor) -> np.ndarray:
        return np.asarray(x.detach().cpu() if ops.is_tensor(x) else x)

    def read(self, variable: keras.Variable) -> Tensor:
        return variable.value.detach().clone()

    def word_of(self, number: int) -> Any:
        return (number + 2**31) % 2**32 - 2**31

    def right_shift(self, words: Tensor, bits: int) -> Tensor:
        return (words >> bits).bitwise_and_(2 ** (32 - bits) - 1)

    def program(self, function: Flat, variables: Variables, tensors: list[Tensor], jit: bool) -> Program:
        compiled = torch.compile(function) if jit else None  # serves this model alone
        return torch.no_grad()(lambda own, _, tensors: (compiled or own)([ops.convert_to_tensor(x) for x in tensors]))

    def if_any(self, mask: Tensor, costly: Callable[[], Tensor], cheap: Tensor) -> Tensor:
        is_recording = mask.is_meta or torch.jit.is_tracing() or torch.compiler.is_compiling()
        return costly() if is_recording or mask.any() else cheap

    def _eager_scope(self) -> contextlib.AbstractContextManager[Any]:
        return torch.no_grad()

    def trip_count(self, count: int) -> Any:
        return int(count)

    def _loop(self, count: Tensor, body: Body, carry: Any, variables: Variables) -> Any:
        for i in range(int(count)):
            carry = body(i, carry)
        return carry

    def gradients(self, function: Callable[[list[Tensor]], tuple[Tensor, Any]], at: list[Tensor]) -> tuple[Any, Any]:
        with torch.enable_grad():
            at = [x.detach().requires_grad_() for x in at]
            value, extras = function(at)
            found = torch.autograd.grad(value, at, materialize_grads=True)
        return list(found), keras.tree.map_structure(lambda x: x.detach() if ops.is_tensor(x) else x, extras)
