"""PySide6 made to behave like PythonQt, Slicer's binding, so that code for one fails on neither.

Qt properties are attributes, calls take no keywords, objects take no new attributes, enums are
unscoped, and a slot gets as many of a signal's arguments as it has parameters.
"""

import enum
import inspect
import sys
import types

from PySide6 import QtCore, QtGui, QtWidgets

from support.dialogs import dialogs


def wrap(value):
    if isinstance(value, QtCore.QByteArray):
        return types.SimpleNamespace(data=value.data)
    if isinstance(value, enum.Enum):
        return value
    if isinstance(value, list):
        return [wrap(item) for item in value]
    is_qt = any(base.__module__.startswith("PySide6") for base in type(value).__mro__)
    return Wrapped(value) if is_qt else value


def unwrap(value):
    return object.__getattribute__(value, "_inner") if isinstance(value, Wrapped) else value


def _call(function):
    return lambda *arguments: wrap(function(*map(unwrap, arguments)))


def _find_property(inner, name):
    if not isinstance(inner, QtCore.QObject):
        return None
    if name == "singleShot":  # PythonQt hides it, for the static method's sake
        return None
    meta = inner.metaObject()
    index = meta.indexOfProperty("objectName" if name == "name" else name)
    return meta.property(index) if index >= 0 else None


class Wrapped:
    def __init__(self, inner):
        object.__setattr__(self, "_inner", inner)

    def __getattr__(self, name):
        inner = self._inner
        found = _find_property(inner, name)
        member = None if found or name.startswith("_") else getattr(inner, name, None)
        if not found and (not callable(member) or isinstance(member, QtCore.SignalInstance)):
            raise AttributeError(f"{type(inner).__name__} has no attribute named '{name}'")
        return wrap(inner.property(found.name())) if found else _call(member)

    def __setattr__(self, name, value):
        found = _find_property(self._inner, name)
        if not found or not found.isWritable():
            raise AttributeError(f"'{name}' is no writable property of {self._inner}")
        if not self._inner.setProperty(found.name(), unwrap(value)):
            raise AttributeError(f"Property '{name}' does not accept {value!r}")

    def __eq__(self, other):
        return self._inner is unwrap(other)

    def __hash__(self):
        return id(self._inner)

    def connect(self, signature, slot):
        if self._inner.metaObject().indexOfSignal(signature) < 0:
            raise ValueError(f"{self._inner} has no signal {signature}")
        taken = None
        if inspect.isfunction(slot) or inspect.ismethod(slot):
            taken = slot.__code__.co_argcount - inspect.ismethod(slot)
        name, _, listed = signature[:-1].partition("(")
        count = len(listed.split(",")) if listed else 0
        # PySide6 counts a slot's parameters too, so the relay has exactly the signal's.
        relays = [
            lambda: slot(),
            lambda first: slot(*[first][:taken]),
            lambda first, second: slot(*[first, second][:taken]),
        ]
        getattr(self._inner, name).connect(relays[count])


class WrappedClass:
    def __init__(self, inner):
        self._inner = inner

    def __call__(self, *arguments):
        return _call(self._inner)(*arguments)

    def __mro_entries__(self, _bases):
        return (self._inner,)

    def __getattr__(self, name):
        member = getattr(self._inner, name)
        if isinstance(member, enum.EnumMeta):
            raise AttributeError(f"PythonQt's enums are unscoped: leave out {name}")
        return _call(member) if callable(member) else member


def install():
    """Make `import qt` work."""
    qt = types.ModuleType("qt")

    def find(name):
        for module in (QtCore, QtGui, QtWidgets):
            if name.startswith("Q") and hasattr(module, name):
                return WrappedClass(getattr(module, name))
        raise AttributeError(name)

    qt.__getattr__ = find
    qt.QFileDialog = qt.QDesktopServices = dialogs
    sys.modules["qt"] = qt
