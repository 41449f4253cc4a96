"""Every message class, and seeded random values for them."""

import importlib
import pkgutil
import random
import struct

from ottla.protocol import messages
from ottla.protocol.schema import Struct
from ottla.protocol.wire import FIXED_FORMATS

MODULES = [
    importlib.import_module(f"{messages.__name__}.{module.name}")
    for module in pkgutil.iter_modules(messages.__path__)
]
MESSAGES = [
    cls
    for module in MODULES
    for cls in vars(module).values()
    if isinstance(cls, type) and issubclass(cls, Struct) and hasattr(cls, "MIN_VERSION")
]
# Around the points where a compact length grows to two bytes.
LONG_LENGTHS = (126, 127, 128, 300)


def name_of(cls):
    return cls.__name__


def versions_of(cls):
    return range(cls.MIN_VERSION, cls.MAX_VERSION + 1)


def samples(cls, version, count, *, long=True):
    """Messages that use only what `version` can carry. In the first, no field is left out."""
    for seed in range(count):
        rng = random.Random(f"{cls.__name__} {version} {seed}")
        yield _Sampler(rng, version, full=seed == 0, long=long).struct(cls)


class _Sampler:
    def __init__(self, rng, version, full, long):
        self.rng = rng
        self.version = version
        self.full = full
        self.long = long and not full

    def struct(self, cls):
        rows = [row for row in cls.FIELDS if row.exists_in(self.version)]
        return cls(**{row.name: self.field(row) for row in rows})

    def field(self, row):
        nullable = row.is_nullable_in(self.version)
        if not self.full and self.rng.random() < 0.3:
            if nullable and self.rng.random() < 0.5:
                return None
            if nullable or row.make_default() is not None:
                return row.make_default()
        if not row.is_array:
            return self.value(row.kind)
        count = self.length(3) if row.kind in FIXED_FORMATS else self.rng.randint(self.full, 2)
        return [self.value(row.kind) for _ in range(count)]

    def length(self, usual):
        if self.long and self.rng.random() < 0.1:
            return self.rng.choice(LONG_LENGTHS)
        return self.rng.randint(self.full, usual)

    def value(self, kind):
        rng = self.rng
        if not isinstance(kind, str):
            return self.struct(kind)
        if kind == "bool":
            return rng.random() < 0.5
        if kind == "float64":
            return rng.uniform(-1e9, 1e9)
        if kind == "uuid":
            return rng.randbytes(16)
        if kind == "string":
            alphabet = rng.choice(["abc.-_", "a\0é€😀"])
            return "".join(rng.choices(alphabet, k=self.length(6)))
        if kind in ("bytes", "records"):
            return rng.randbytes(self.length(6))
        bits = 8 * struct.calcsize(">" + FIXED_FORMATS[kind])
        low = 0 if kind.startswith("u") else -(1 << bits - 1)
        high = low + (1 << bits) - 1
        if self.full or rng.random() < 0.6:
            return rng.randint(low, high)
        return rng.choice([low, high, 0, 1, max(low, -1)])
