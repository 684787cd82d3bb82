"""Decorators that record a function for compilation. Numba is imported only if one is called that is not shipped."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

from mercer._runtime import shipped
from mercer._runtime.digest import source_digest
from mercer._runtime.interrupts import deferred_interrupts
from mercer._runtime.signatures import conform, declared_signatures

if TYPE_CHECKING:
    from types import ModuleType

    from numba.core.dispatcher import Dispatcher
    from numba.types import Type

F = TypeVar("F", bound=Callable[..., object])

#: The entry points of the modules imported so far, by `module.function`.
ENTRY_POINTS: dict[str, "EntryPoint"] = {}
_HELPER = {"nogil": True, "no_cpython_wrapper": True}


def _jit() -> "ModuleType":
    with deferred_interrupts():  # Numba cannot be imported again after half an import
        from mercer._runtime import jit
    return jit


class CompiledFunction:
    """A function that compiled code can call. `options` are Numba's, beyond those that all functions share."""

    def __init__(self, function: Callable[..., object], options: Mapping[str, bool]) -> None:
        self.__module__, self.__name__, self.__doc__ = function.__module__, function.__name__, function.__doc__
        self.function, self._options = function, options
        self._helper: Dispatcher | None = None

    def as_helper(self) -> "Dispatcher":
        """Return Numba's form of the function for compiled callers, which is made once."""
        with (jit := _jit()).LOCK:
            if self._helper is None:
                self._helper = jit.make_dispatcher(self.function, self._options)
            return self._helper

    @property
    def _numba_type_(self) -> "Type":
        """Numba reads this when it compiles a caller."""
        return self.as_helper()._numba_type_

    def __reduce__(self) -> str:
        """Pickle by name, as a function does."""
        return self.__name__


class DeclaredFunction(CompiledFunction):
    """A compiled function that has the types that its annotations declare, whatever its callers have."""

    @property
    def _numba_type_(self) -> "Type":
        for signature in declared_signatures(self.function):
            _jit().compile_for(self.as_helper(), signature)
        return super()._numba_type_


class EntryPoint(DeclaredFunction):
    """One that Python can call too."""

    # As a slot, `__call__` can differ by instance, so that calls reach the machine code with no Python frame between.
    __slots__ = ("__call__",)

    def __init__(self, function: Callable[..., object], nogil: bool) -> None:
        super().__init__(function, _HELPER)
        self.name, self.nogil = f"{function.__module__}.{function.__name__}", nogil
        # The digest is taken on import: by the first call, the files may no longer be what was imported.
        self.digest = source_digest(function.__module__)
        self._dispatcher: Dispatcher | None = None
        self.__call__: Callable[..., object] = self._first_call
        ENTRY_POINTS[self.name] = self

    def shipped_code(self) -> Callable[..., object] | None:
        """Return the function as it was built ahead of time, if it was, from this very source."""
        return shipped.load(self.name, self.digest, self._call_conformed)

    def dispatcher(self) -> "Dispatcher":
        """Return Numba's form of the function for Python, which is made once."""
        with (jit := _jit()).LOCK:
            if self._dispatcher is None:
                self._dispatcher = jit.make_dispatcher(self.function, {"nogil": self.nogil}, self.digest)
            return self._dispatcher

    def fill_cache(self) -> str:
        """Compile every signature that Numba's disk cache lacks, and return the cache's folder."""
        if (folder := self.dispatcher().stats.cache_path) is None:
            raise OSError("There is no folder that compiled code can be written to. Name one in NUMBA_CACHE_DIR.")
        for signature in declared_signatures(self.function):
            _jit().compile_for(self.dispatcher(), signature)
        return str(folder)

    def _first_call(self, *arguments: object) -> object:
        """Find the machine code, and run it. This is the one place that decides where it comes from."""
        self.__call__ = self.shipped_code() or self._call_through_numba
        return self.__call__(*arguments)

    def _call_conformed(self, *arguments: object) -> object:
        return self.__call__(*conform(self.function, arguments)[1])

    def _call_through_numba(self, *arguments: object) -> object:
        dispatcher = self._dispatcher or self.dispatcher()
        with suppress(TypeError):  # nothing that it has taken so far fits
            return dispatcher(*arguments)
        signature, conformed = conform(self.function, arguments)
        with suppress(TypeError):
            return dispatcher(*conformed)
        _jit().admit(dispatcher, signature, conformed)
        return dispatcher(*conformed)


class Intrinsic:
    """An operation whose code is generated by the function of the same name in `intrinsics`."""

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def _numba_type_(self) -> "Type":
        from mercer._runtime import jit

        return jit.intrinsic_type(self.name)

    def __call__(self, *arguments: object) -> Any:
        raise TypeError(f"Only compiled code can call {self.name}.")


@overload
def compiled(function: F, /) -> F: ...
@overload
def compiled(*, nogil: bool) -> Callable[[F], F]: ...
def compiled(function: F | None = None, /, *, nogil: bool = True) -> F | Callable[[F], F]:
    """Record an entry point. Its annotations, from `signatures`, say what it is compiled for.

    `nogil=False` is for a function that is over sooner than another thread could be woken.
    """

    def decorate(function: F) -> F:
        return cast(F, EntryPoint(function, nogil))

    return decorate if function is None else decorate(function)


def helper(function: F) -> F:
    """Record a function that only compiled code calls."""
    return cast(F, CompiledFunction(function, _HELPER))


def declared(function: F) -> F:
    """Record a helper that is annotated as an entry point is, so that all its callers share one compilation."""
    return cast(F, DeclaredFunction(function, _HELPER))


def inlined(function: F) -> F:
    """Record a helper that is called for every row, where passing its arrays would be most of its cost."""
    return cast(F, CompiledFunction(function, _HELPER | {"forceinline": True}))
