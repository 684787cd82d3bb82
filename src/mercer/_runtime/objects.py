"""Compile entry points to object files for one level of processor, which need not be this machine's.

It needs a process of its own, because Numba takes its target once, on import.
"""

import gc
import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

from mercer._runtime import shipped
from mercer._runtime.compiler import ENTRY_POINTS, EntryPoint
from mercer._runtime.levels import LEVELS
from mercer._runtime.signatures import declared_signatures

if TYPE_CHECKING:
    from llvmlite.binding import ModuleRef

#: What the code needs of Numba's runtime. An array's block begins with its count of references, and its fourth word is
#: the address of its data. Python's allocator is the one that `tracemalloc` sees.
_RUNTIME = """
declare ptr @PyMem_RawMalloc(i64)
declare void @PyMem_RawFree(ptr)

define ptr @NRT_MemInfo_alloc_aligned(i64 %size, i32 %alignment) {
  %total = add i64 %size, 128
  %block = call ptr @PyMem_RawMalloc(i64 %total)
  %failed = icmp eq ptr %block, null
  br i1 %failed, label %end, label %fill
fill:
  store i64 1, ptr %block
  %address = ptrtoint ptr %block to i64
  %past = and i64 %address, 63
  %offset = sub i64 128, %past
  %data = getelementptr i8, ptr %block, i64 %offset
  %field = getelementptr ptr, ptr %block, i64 3
  store ptr %data, ptr %field
  br label %end
end:
  ret ptr %block
}

define void @NRT_MemInfo_call_dtor(ptr %block) {
  call void @PyMem_RawFree(ptr %block)
  ret void
}

declare double @frexp(double, ptr)
declare double @ldexp(double, i32)

define double @numba_frexp(double %x, ptr %exponent) {
  %fraction = call double @frexp(double %x, ptr %exponent)
  ret double %fraction
}

define double @numba_ldexp(double %x, i32 %exponent) {
  %product = call double @ldexp(double %x, i32 %exponent)
  ret double %product
}
"""
#: All that the code may want of the C library. Anything else would be Numba's, and missing when it runs.
_C_FUNCTIONS = {"memcpy", "memmove", "memset", "sched_yield"} | {
    name + suffix
    for name in ("exp", "frexp", "hypot", "ldexp", "log", "log1p", "pow", "sqrt", "tanh")
    for suffix in ("", "f")
}


def object_code(entries: dict[str, EntryPoint], processor: str) -> bytes:
    """Return an object file that exports a wrapper for each signature of these entry points, and nothing else."""
    import llvmlite.binding as llvm

    from mercer._runtime import jit, wrappers

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(processor, opt=3, reloc="pic", codemodel="small")
    whole, exported = llvm.parse_assembly(_RUNTIME), set()
    whole.triple, whole.data_layout = machine.triple, str(machine.target_data)
    for name, entry in entries.items():
        for number, signature in enumerate(declared_signatures(entry.function)):
            exported.add(symbol := shipped.symbol(name, entry.digest, number))
            compiled = jit.compile_for(entry.as_helper(), signature)
            part = llvm.parse_assembly(str(wrappers.wrapper_module(symbol, compiled, signature, entry.nogil)))
            part.link_in(llvm.parse_assembly(compiled.library.get_llvm_str()))
            _hide_all_but(part, exported)
            whole.link_in(part)
    _hide_all_but(whole, exported)
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_strip_dead_prototype_pass()
    passes.run(whole, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    wanted = {value.name for value in (*whole.functions, *whole.global_variables) if value.is_declaration}
    if missing := sorted(name for name in wanted - _C_FUNCTIONS if not name.startswith(("llvm.", "Py"))):
        raise RuntimeError(f"The code of {', '.join(entries)} needs Numba at run time, for {', '.join(missing)}.")
    return bytes(machine.emit_object(whole))


def _hide_all_but(module: "ModuleRef", exported: set[str]) -> None:
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in exported:
            value.linkage = "internal"


def _skip_loading() -> None:
    """Keep Numba from making machine code of each function for this process, which will run none of them."""
    from numba.core.codegen import JITCodeLibrary
    from numba.core.registry import cpu_target
    from numba.core.runtime import rtsys

    rtsys.initialize(cpu_target.target_context)
    JITCodeLibrary._finalize_specific = lambda self: None


def main(level: str, *jobs: str) -> None:
    """Write an object file for each job, of the form `module=path`."""
    os.environ.update(NUMBA_CPU_NAME=LEVELS[level][0], NUMBA_CPU_FEATURES="", NUMBA_DISABLE_INTEL_SVML="1")
    gc.set_threshold(200_000)  # Numba makes millions of objects, and looking for cycles would take a sixth of the time
    _skip_loading()
    for module, _, path in (job.partition("=") for job in jobs):
        importlib.import_module(module)
        entries = {name: entry for name, entry in ENTRY_POINTS.items() if entry.__module__ == module}
        (draft := Path(f"{path}.{os.getpid()}")).write_bytes(object_code(entries, LEVELS[level][0]))
        draft.replace(path)
