"""Compile functions for this processor, keep them in the user's cache, and load them."""

import hashlib
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
from llvmlite import binding, ir

_DIGEST = hashlib.sha256().digest_size
_ENGINES: list[Any] = []
"""They own the loaded code, which must outlive every thread that may run it."""
_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):  # A child must not inherit LLVM in the middle of a call.
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )


class Processor(NamedTuple):
    """What code is compiled for, in LLVM's names."""

    triple: str
    name: str
    features: str

    @property
    def vector_bytes(self) -> int:
        """The width of a register."""
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx" in features else 16

    @property
    def n_registers(self) -> int:
        """How many of them there are."""
        return 16 if self.triple.startswith("x86") and self.vector_bytes < 64 else 32


@cache
def processor() -> Processor:
    """Return the one that this process runs on."""
    with _LOCK:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        try:
            features = binding.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them on every system, and then goes by the name.
            features = ""
        return Processor(binding.get_process_triple(), binding.get_host_cpu_name(), features)


@cache
def can_compile() -> bool:
    """Say whether the system lets a process run code that it has made. SELinux may not."""
    with _LOCK, suppress(OSError):
        binding.check_jit_execution()
        return True
    return False


def load(names: Sequence[str], write: Callable[..., None], *arguments: Any) -> dict[str, int]:
    """Return the addresses of the functions that `write` adds to a module, given its `arguments`.

    Writing them takes far longer than loading, so the cache goes by what they are written from.
    """
    target = processor()
    key = names, arguments, target, _own_source(), llvmlite.__version__, binding.llvm_version_info
    name = hashlib.sha256(repr(key).encode()).hexdigest()
    with _LOCK:
        machine = binding.Target.from_triple(target.triple).create_target_machine(
            target.name, target.features, jit=True
        )
        if not (code := _cached(name)):
            module = ir.Module()
            module.triple = target.triple
            write(module, *arguments)
            code = _compiled(str(module), machine)
            _keep(name, code)
        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _ENGINES.append(engine)
        return {name: engine.get_function_address(name) for name in names}


@cache
def _own_source() -> str:
    """Return a digest of this package's code, from its loader, which need not have it as text."""
    digest = hashlib.sha256()
    for name in sorted(name for name in sys.modules if name.startswith(f"{__package__}.")):
        loader: Any = sys.modules[name].__loader__
        digest.update(loader.get_data(sys.modules[name].__file__))
    return digest.hexdigest()


def _compiled(text: str, machine: Any) -> bytes:
    module = binding.parse_assembly(text)
    module.data_layout = str(machine.target_data)
    module.verify()
    # The loops are written as vectors and unrolled already, so they only need tidying.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    return machine.emit_object(module)


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "infomax"


def _cached(name: str) -> bytes | None:
    """Return the code that was kept under `name`, if it is there and whole."""
    with suppress(OSError, RuntimeError):  # A user may have no home.
        stored = (_folder() / name).read_bytes()
        if hashlib.sha256(stored[_DIGEST:]).digest() == stored[:_DIGEST]:
            return stored[_DIGEST:]
    return None


def _keep(name: str, code: bytes) -> None:
    """Write in one step, since other processes may be reading. Failing only costs them time."""
    with suppress(OSError, RuntimeError):
        _folder().mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_folder()) as folder:
            (draft := Path(folder, name)).write_bytes(hashlib.sha256(code).digest() + code)
            draft.replace(_folder() / name)
