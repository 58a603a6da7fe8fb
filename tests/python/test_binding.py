"""Python's picture of the C library, against the headers themselves."""

import ctypes
import enum
import importlib
import importlib.metadata
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import muster
from muster import native
from muster.native import config, engine, gather, kernels, library, pipeline, plan, store

ROOT = Path(__file__).parents[2]
HEADERS = [
    ROOT / "include/muster.h",
    *(path for path in sorted(ROOT.glob("src/*/*.h")) if "\nMUSTER_BINDING" in path.read_text()),
]
ENUM_PREFIXES = {
    engine.Boundary: "BOUNDARY_",
    engine.Phase: "PHASE_",
    gather.Move: "MOVE_",
    gather.Task: "ORDER_",
    kernels.Flag: "MUSTER_",
    kernels.Rule: "MUSTER_",
    pipeline.Act: "ACT_",
    pipeline.Cargo: "CARGO_",
    plan.Event: "EVENT_",
    plan.Op: "OP_",
    store.Role: "ROLE_",
}
SCALARS = {
    ctypes.c_bool: "bool",
    ctypes.c_double: "double",
    ctypes.c_int64: "int64_t",
}


def defined(is_wanted):
    """Whatever the modules of muster.native hold, each thing once."""
    names = (module.name for module in pkgutil.iter_modules(native.__path__))
    modules = (importlib.import_module(f"muster.native.{n}") for n in names if n != "libmuster")
    return list({id(v): v for m in modules for v in vars(m).values() if is_wanted(v)}.values())


def subclasses(base):
    return defined(lambda v: isinstance(v, type) and issubclass(v, base) and v is not base)


def structure_facts(structure):
    name = structure.c_name
    facts = {f"sizeof({name})": ctypes.sizeof(structure)}
    for field, kind in structure._fields_:
        member = f"(({name} *)0)->{field}"
        facts[f"offsetof({name}, {field})"] = getattr(structure, field).offset
        facts[f"sizeof({member})"] = ctypes.sizeof(kind)
        for scalar, c_name in SCALARS.items():
            facts[f"_Generic({member}, {c_name}: 1, default: 0)"] = int(kind is scalar)
        if c_name := getattr(kind, "c_name", None):
            facts[f"_Generic({member}, {c_name}: 1, default: 0)"] = 1
        if c_name := getattr(getattr(kind, "_type_", None), "c_name", None):
            facts[f"_Generic({member}, {c_name} *: 1, default: 0)"] = 1
    return facts


def constant_facts():
    facts = {
        ENUM_PREFIXES[kind] + member.name: member.value
        for kind in subclasses(enum.IntEnum)
        for member in kind
    }
    return facts | {
        "LAYOUT_RESIDENT": plan.RESIDENT,
        **{f"PIPELINE_{s.upper().replace('-', '_')}": i for i, s in enumerate(pipeline.SCHEDULES)},
        "N_PHASES": len(engine.Phase),
        "MUSTER_FP32": library.TYPES.index(torch.float32),
        "MUSTER_BF16": library.TYPES.index(torch.bfloat16),
        "MUSTER_FP16": library.TYPES.index(torch.float16),
        "CONFIG_FROM_ARGUMENT": config._FROM_ARGUMENT,
        "CONFIG_FROM_DICT": config._FROM_DICT,
    }


def span_facts():
    """C reads back, by name, a span that the binding has packed."""
    weights, first, second = torch.zeros(3, 7)
    grads, copy = torch.zeros(7, dtype=torch.float16), torch.zeros(7, dtype=torch.bfloat16)
    packed = kernels._pack(kernels.Span(weights, grads, [first, second], 2**40 + 5, copy))
    union = "union { unsigned char bytes[sizeof(muster_span)]; muster_span span; }"
    span = f"({union}){{{{{', '.join(map(str, packed))}}}}}.span"
    return {
        "sizeof(muster_span)": kernels.SPAN.size,
        f"{span}.n_elems": 7,
        f"{span}.weights": weights.data_ptr(),
        f"{span}.state[0]": first.data_ptr(),
        f"{span}.state[1]": second.data_ptr(),
        f"{span}.grads": grads.data_ptr(),
        f"{span}.copy": copy.data_ptr(),
        f"{span}.grad_type == MUSTER_FP16": 1,
        f"{span}.copy_type == MUSTER_BF16": 1,
        f"{span}.group": 2**40 + 5,
    }


def evaluate_in_c(expressions, folder):
    lines = ["#include <stddef.h>", "#include <stdio.h>"]
    lines += [f'#include "{header}"' for header in HEADERS]
    lines += ["int main(void) {"]
    lines += [f'printf("%lld\\n", (long long)({expression}));' for expression in expressions]
    (folder / "facts.c").write_text("\n".join([*lines, "}", ""]))
    includes = [f"-I{ROOT / 'include'}", f"-I{ROOT / 'src'}"]
    subprocess.run(["cc", "-std=c11", *includes, "-o", "facts", "facts.c"], cwd=folder, check=True)
    printed = subprocess.check_output([folder / "facts"], text=True)
    return dict(zip(expressions, map(int, printed.split()), strict=True))


def test_structures_and_constants_are_those_of_the_headers(tmp_path):
    structures = subclasses(ctypes.Structure)
    assert {kernels.Group, plan.Instruction, engine.Ledger} < set(structures)
    facts = constant_facts() | span_facts()
    for structure in structures:
        facts |= structure_facts(structure)
    assert evaluate_in_c(facts, tmp_path) == facts


def declarations():
    """The result and the parameters of each exported function, as the headers spell them."""
    pattern = r"^MUSTER_(?:API|BINDING) ([^(;]*?)\b(muster_\w+)\(([^)]*)\);"
    found = re.findall(pattern, "".join(header.read_text() for header in HEADERS), re.MULTILINE)
    return {
        name: [result, *(p for p in parameters.split(",") if p != "void")]
        for result, name, parameters in found
    }


def passed_as_in_c(declaration):
    if "*" in declaration:
        return "pointer"
    word = declaration.split()[0]
    return word if word in ("void", *SCALARS.values()) else "int"


def passed_as_in_python(kind):
    if kind in (ctypes.c_void_p, ctypes.c_char_p) or hasattr(kind, "contents"):
        return "pointer"
    return {None: "void", ctypes.c_int: "int", **SCALARS}[kind]


def test_functions_are_exported_and_called_as_they_are_declared():
    declared = declarations()
    functions = defined(lambda value: isinstance(value, library.Function))
    assert kernels._step in functions
    for function in functions:
        bound = function._function
        called = [passed_as_in_python(kind) for kind in (bound.restype, *bound.argtypes)]
        assert called == list(map(passed_as_in_c, declared[function._name])), function._name


def test_importing_does_not_load_the_library():
    script = (
        "import pathlib, muster\n"
        "maps = pathlib.Path('/proc/self/maps')\n"
        "print('libmuster' in maps.read_text())\n"
        "muster.__version__\n"
        "print('libmuster' in maps.read_text())\n"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"False", b"True"]


def test_the_version_is_the_headers():
    assert f'#define MUSTER_VERSION "{muster.__version__}"\n' in HEADERS[0].read_text()


def test_the_version_is_the_distributions():
    try:
        installed = importlib.metadata.version("muster-runtime")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("muster is run from its sources")
    assert muster.__version__ == installed


def test_the_public_names():
    assert sorted(muster.__all__) == [
        "Engine",
        "Error",
        "__version__",
        "initialize",
        "load_state_dict",
        "optim",
        "pipeline",
        "zero",
    ]
    assert sorted(muster.zero.__all__) == ["GatheredParameters", "Init"]
    assert sorted(muster.optim.__all__) == ["Adagrad", "Adam", "AdamW", "Lamb", "Lion", "SGD"]
    for module in (muster, muster.optim, muster.zero):
        assert all(hasattr(module, name) for name in module.__all__)
    assert not hasattr(muster, "__no_such_name__")
