"""What LLVM's NVPTX back end makes of ordinary IR, against NumPy and Python."""

import itertools

import numpy as np
import pytest

from tests.gpu_nvptx.simulator.programs import assert_same_floats, by_llvm, run

TYPES = {"i8": "u1", "i16": "u2", "i32": "u4", "i64": "u8", "half": "f2", "float": "f4", "double": "f8"}
INDEX = """
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %size = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %first = mul i32 %block, %size
  %i = add i32 %first, %t
"""


def elementwise(element, lanes, target, cases, a, b):
    """Run each case's IR, which makes %z of its result type from %a and %b, all in one kernel.

    In a case, T is the operands' type, <x> is x with as many lanes, and #n is the constant n.
    """

    def vector(name):
        return name if lanes == 1 else f"<{lanes} x {name}>"

    def access(pointer, name, line):
        address = f"{pointer}.at = getelementptr {vector(name)}, ptr {pointer}, i32 %i\n"
        return address + line.format(f"ptr {pointer}.at")

    lines = [access(f"%in.{x}", element, f"%{x} = load {vector(element)}, {{}}") for x in "ab"]
    for n, (code, result) in enumerate(cases):
        for name in ["i1", "i128", *TYPES]:
            code = code.replace(f"<{name}>", vector(name))
        words = [
            (word[1:] if lanes == 1 else f"splat ({element} {word[1:]})") if word[0] == "#" else word
            for word in code.replace("T", vector(element)).split()
        ]
        code = " ".join(words).replace(";", "\n")
        for name in "uvwz":
            code = code.replace(f"%{name}", f"%{name}{n}")
        lines += [code, access(f"%out{n}", result, f"store {vector(result)} %z{n}, {{}}")]
    outputs = "".join(f", ptr %out{n}" for n in range(len(cases)))
    body = "\n".join(lines)
    text = f"define ptx_kernel void @k(ptr %in.a, ptr %in.b{outputs}) {{{INDEX}{body}\nret void\n}}"
    results = [np.zeros(len(a), TYPES[result]) for _, result in cases]
    return run(by_llvm(text, target), len(a) // lanes // 16, 16, a, b, *results)[2:]


def integer_cases(bits):
    def s(x):
        return x - (x >> bits - 1 << bits)

    def quotient(a, b):
        return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)

    top = 2 ** (bits - 1)
    divisor = "%u = ashr T %b, #2 ; %v = and T %u, #-4 ; %w = or T %v, #2 ;"
    amount = f"%u = and T %b, #{bits - 1} ;"
    wide = f"<i{2 * bits}>"
    cases = {
        "%z = add T %a, %b": lambda a, b: a + b,
        "%z = sub T %a, %b": lambda a, b: a - b,
        "%u = mul T %a, %b ; %z = add T %u, %a": lambda a, b: a * b + a,
        "%u = xor T %a, #-1 ; %z = and T %u, %b": lambda a, b: ~a & b,
        "%z = sub T #0 , %a": lambda a, b: -a,
        f"{divisor} %z = sdiv T %a, %w": lambda a, b: quotient(s(a), s(b) >> 2 & -4 | 2),
        f"{divisor} %z = srem T %a, %w": lambda a, b: s(a) - quotient(s(a), d := s(b) >> 2 & -4 | 2) * d,
        "%u = or T %b, #1 ; %z = udiv T %a, %u": lambda a, b: a // (b | 1),
        "%u = or T %b, #1 ; %z = urem T %a, %u": lambda a, b: a % (b | 1),
        "%z = sdiv T %a, #7": lambda a, b: quotient(s(a), 7),
        "%z = urem T %a, #7": lambda a, b: a % 7,
        f"{amount} %z = shl T %a, %u": lambda a, b: a << b % bits,
        f"{amount} %z = lshr T %a, %u": lambda a, b: a >> b % bits,
        f"{amount} %z = ashr T %a, %u": lambda a, b: s(a) >> b % bits,
        "%u = lshr T %a, #3 ; %z = and T %u, #7": lambda a, b: a >> 3 & 7,
        "%u = shl T %a, #2 ; %z = ashr T %u, #5": lambda a, b: s((a << 2) % 2**bits) >> 5,
        "%z = call T @llvm.fshl(T %a, T %b, T %b)": lambda a, b: (a << bits | b) << b % bits >> bits,
        "%z = call T @llvm.fshr(T %a, T %b, T %b)": lambda a, b: (a << bits | b) >> b % bits,
        "%z = call T @llvm.smin(T %a, T %b)": lambda a, b: min(s(a), s(b)),
        "%z = call T @llvm.umax(T %a, T %b)": max,
        "%z = call T @llvm.abs(T %a, i1 false)": lambda a, b: abs(s(a)),
        "%z = call T @llvm.ctpop(T %a)": lambda a, b: a.bit_count(),
        "%z = call T @llvm.ctlz(T %a, i1 false)": lambda a, b: bits - a.bit_length(),
        "%z = call T @llvm.cttz(T %a, i1 false)": lambda a, b: (a & -a).bit_length() - 1 if a else bits,
        "%z = call T @llvm.bitreverse(T %a)": lambda a, b: int(f"{a:0{bits}b}"[::-1], 2),
        "%z = call T @llvm.sadd.sat(T %a, T %b)": lambda a, b: max(-top, min(top - 1, s(a) + s(b))),
        "%z = call T @llvm.usub.sat(T %a, T %b)": lambda a, b: max(a - b, 0),
        "%u = icmp slt T %a, %b ; %z = sext <i1> %u to T": lambda a, b: -(s(a) < s(b)),
        "%u = icmp uge T %a, %b ; %v = trunc T %a to <i1> ; %w = xor <i1> %u, %v ; "
        "%z = select <i1> %w, T %a, T %b": lambda a, b: a if (a >= b) ^ (a & 1) else b,
    }
    for extend, value in [("sext", s), ("zext", int)]:
        for name, function in [("mul", int.__mul__), ("add", int.__add__), ("sub", int.__sub__)]:
            code = (
                f"%u = {extend} T %a to {wide} ; %v = {extend} T %b to {wide} ; %w = {name} {wide} %u, %v ; "
                f"%w.shift = zext T #{bits} to {wide} ; %w.high = lshr {wide} %w, %w.shift ; "
                f"%z = trunc {wide} %w.high to T"
            )
            cases[code] = lambda a, b, value=value, function=function: function(value(a), value(b)) >> bits
    if bits > 8:
        cases["%z = call T @llvm.bswap(T %a)"] = lambda a, b: int.from_bytes(a.to_bytes(bits // 8), "little")
    table = {(code, f"i{bits}"): function for code, function in cases.items()}
    for other in (8, 16, 32, 64):
        for name, value in (
            [("trunc", int)] if other < bits else [("sext", s), ("zext", int)] * (other > bits)
        ):
            table[f"%z = {name} T %a to <i{other}>", f"i{other}"] = lambda a, b, value=value: value(a)
    return table


def pairs(special, random):
    grid = np.array(list(itertools.product(special, repeat=2)), random.dtype).T
    return np.concatenate([grid, random], axis=1)[:, :512]


SHAPES = [(1, 75), (2, 90), (4, 80)]


@pytest.mark.parametrize(("lanes", "target"), SHAPES)
@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_integers(bits, lanes, target):
    top = 2 ** (bits - 1)
    random = np.random.default_rng(bits).integers(0, 2 * top, (2, 512), f"u{bits // 8}")
    a, b = pairs([0, 1, 2, 7, 64, top - 1, top, top + 1, 2 * top - 2, 2 * top - 1], random)
    cases = integer_cases(bits)
    for (case, function), actual in zip(cases.items(), elementwise(f"i{bits}", lanes, target, cases, a, b)):
        expected = [function(x, y) % 256**actual.itemsize for x, y in zip(a.tolist(), b.tolist())]
        assert actual.tolist() == expected, case


def ordered(choose, zero):
    return lambda a, b: np.where((a == 0) & (b == 0), zero(a, b), choose(a, b))


def float_cases(element):
    smaller, larger = (lambda a, b: -(-a - b)), np.add
    cases = {
        "%z = fadd T %a, %b": np.add,
        "%z = fsub T %a, %b": np.subtract,
        "%z = fmul T %a, %b": np.multiply,
        "%z = fdiv T %a, %b": np.divide,
        "%z = fdiv T #1.0 , %b": lambda a, b: 1 / b,
        "%z = fneg T %a": lambda a, b: -a,
        "%z = call T @llvm.copysign(T %a, T %b)": np.copysign,
        "%z = call T @llvm.minnum(T %a, T %b)": ordered(np.fmin, smaller),
        "%z = call T @llvm.maxnum(T %a, T %b)": ordered(np.fmax, larger),
        "%z = call T @llvm.minimum(T %a, T %b)": ordered(np.minimum, smaller),
        "%z = call T @llvm.maximum(T %a, T %b)": ordered(np.maximum, larger),
        "%z = call T @llvm.fma(T %a, T #1.0 , T %b)": np.add,
    }
    unary = {"sqrt": np.sqrt, "fabs": np.abs, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc}
    for name, function in (unary | {"roundeven": np.rint}).items():
        cases[f"%z = call T @llvm.{name}(T %a)"] = lambda a, b, function=function: function(a)
    table = {(code, element): function for code, function in cases.items()}
    relations = {"eq": "=", "ne": "<>", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
    relations = {f"o{k}": v for k, v in relations.items()} | {f"u{k}": v + "?" for k, v in relations.items()}
    for name, outcomes in (relations | {"ord": "<=>", "uno": "?"}).items():
        table[f"%u = fcmp {name} T %a, %b ; %z = zext <i1> %u to <i8>", "i8"] = lambda a, b, o=outcomes: (
            np.isin(np.select([a < b, a == b, a > b], ["<", "=", ">"], "?"), list(o))
        )
    for other in {"half", "float", "double"} - {element}:
        name = "fpext" if TYPES[other] > TYPES[element] else "fptrunc"
        table[f"%z = {name} T %a to <{other}>", other] = lambda a, b: a
    for integer, (sign, kind) in itertools.product(["i8", "i16", "i32", "i64"], ["si", "uu"]):
        limits = np.iinfo(kind + TYPES[integer][1])

        def clamp(a, b, limits=limits):
            clamped = [0 if x != x else int(max(limits.min, min(limits.max, x))) for x in a.tolist()]
            return np.array(clamped, limits.dtype)

        convert = f"call <{integer}> @llvm.fpto{sign}i.sat(T %a)"
        table[f"%z = {convert}", integer] = clamp
        table[f"%u = {convert} ; %z = {sign}itofp <{integer}> %u to T", element] = clamp
    return table


@pytest.mark.parametrize(("lanes", "target"), SHAPES)
@pytest.mark.parametrize("element", ["half", "float", "double"])
def test_floats(element, lanes, target):
    info, rng = np.finfo(TYPES[element]), np.random.default_rng(0)
    special = [0.0, -0.0, 1, -1.5, 2.5, np.inf, -np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
    random = rng.normal(size=(2, 512)) * 2.0 ** rng.integers(-8, min(info.maxexp - 3, 70), (2, 512))
    a, b = pairs(special, random.astype(info.dtype))
    cases = float_cases(element)
    for (case, function), actual in zip(cases.items(), elementwise(element, lanes, target, cases, a, b)):
        with np.errstate(all="ignore"):
            assert_same_floats(actual, function(a, b).astype(actual.dtype), str(case))


def random_graph(rng, size):
    """IR that hops among blocks in any order, irreducible loops included, and the same in Python."""
    blocks = [
        (int(rng.integers(99)), rng.permutation(size + 1)[: rng.choice([1, 2, 2, 5])]) for _ in range(size)
    ]
    lines = []
    for n, (addend, targets) in enumerate(blocks):
        arms = " ".join(f"i32 {i}, label %n{target}" for i, target in enumerate(targets))
        lines.append(f"""n{n}:
          %x{n} = load i32, ptr %x
          %fuel{n} = load i32, ptr %fuel
          %m{n} = mul i32 %x{n}, 1664525
          %y{n} = add i32 %m{n}, {addend}
          %left{n} = sub i32 %fuel{n}, 1
          store i32 %y{n}, ptr %x
          store i32 %left{n}, ptr %fuel
          %go{n} = icmp sgt i32 %left{n}, 0
          br i1 %go{n}, label %hop{n}, label %n{size}
        hop{n}:
          %h{n} = lshr i32 %y{n}, 20
          %k{n} = urem i32 %h{n}, {len(targets)}
          switch i32 %k{n}, label %n{size} [{arms}]""")
    body = "\n".join(lines)
    text = f"""define ptx_kernel void @k(ptr %data) {{{INDEX}
          %x = alloca i32
          %fuel = alloca i32
          %at = getelementptr i32, ptr %data, i32 %i
          %seed = load i32, ptr %at
          store i32 %seed, ptr %x
          store i32 20, ptr %fuel
          br label %n0
        {body}
        n{size}:
          %last = load i32, ptr %x
          %other = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %last, i32 1, i32 31)
          store i32 %other, ptr %at
          ret void
        }}"""

    def walk(x):
        n = 0
        for _ in range(20):
            if n < size:
                x = (x * 1664525 + blocks[n][0]) % 2**32
                n = blocks[n][1][(x >> 20) % len(blocks[n][1])]
        return x

    return text, walk


@pytest.mark.parametrize("seed", range(12))
def test_random_control_flow(seed):
    rng = np.random.default_rng(seed)
    text, walk = random_graph(rng, 4 + seed)
    data = rng.integers(0, 2**32, 3 * 64, np.uint32)
    (actual,) = run(by_llvm(text), 3, 64, data)
    assert actual.tolist() == [walk(int(data[i ^ 1])) for i in range(len(data))]


def test_every_space_through_one_generic_pointer():
    text = f"""
    @table = internal addrspace(4) constant [4 x i32] [i32 10, i32 -20, i32 30, i32 0]
    @counts = internal addrspace(1) global [4 x i32] [i32 1, i32 2, i32 3, i32 4]
    @tile = internal addrspace(3) global [4 x i32] undef
    define ptx_kernel void @k(ptr %out) {{{INDEX}
      %stack = alloca [4 x i32]
      %column = and i32 %t, 3
      %shared = addrspacecast ptr addrspace(3) @tile to ptr
      %mine = getelementptr i32, ptr %stack, i32 %column
      store i32 %i, ptr %mine
      %leads = icmp ult i32 %t, 4
      br i1 %leads, label %fill, label %meet
    fill:
      %slot = getelementptr i32, ptr %shared, i32 %t
      store i32 %block, ptr %slot
      br label %meet
    meet:
      call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
      %below8 = icmp ult i32 %t, 8
      %below12 = icmp ult i32 %t, 12
      %p = select i1 %below12, ptr addrspacecast (ptr addrspace(1) @counts to ptr), ptr %stack
      %q = select i1 %below8, ptr addrspacecast (ptr addrspace(4) @table to ptr), ptr %p
      %r = select i1 %leads, ptr %shared, ptr %q
      %from = getelementptr i32, ptr %r, i32 %column
      %value = load i32, ptr %from
      %to = getelementptr i32, ptr %out, i32 %i
      store i32 %value, ptr %to
      ret void
    }}"""
    (actual,) = run(by_llvm(text), 3, 16, np.zeros((3, 16), np.int32))
    expected = [[b] * 4 + [10, -20, 30, 0, 1, 2, 3, 4, *range(16 * b + 12, 16 * b + 16)] for b in range(3)]
    assert actual.tolist() == expected


@pytest.mark.parametrize("target", [75, 90])
@pytest.mark.parametrize(
    ("name", "element", "dtype", "function"),
    [
        ("add", "i8", "u1", np.add),
        ("add", "i64", "i8", np.add),
        ("min", "i16", "i2", np.minimum),
        ("max", "i32", "i4", np.maximum),
        ("umin", "i64", "u8", np.minimum),
        ("xor", "i32", "u4", np.bitwise_xor),
        ("fadd", "half", "f2", np.add),
        ("fadd", "float", "f4", np.add),
        ("fadd", "double", "f8", np.add),
        ("fmax", "float", "f4", np.maximum),
        ("fmin", "double", "f8", np.minimum),
    ],
)
def test_atomics(name, element, dtype, function, target):
    text = f"""define ptx_kernel void @k(ptr %bins, ptr %values) {{{INDEX}
      %from = getelementptr {element}, ptr %values, i32 %i
      %value = load {element}, ptr %from
      %bin = urem i32 %i, 7
      %to = getelementptr {element}, ptr %bins, i32 %bin
      %old = atomicrmw {name} ptr %to, {element} %value monotonic
      ret void
    }}"""
    values = np.random.default_rng(0).integers(-20, 20, 150).astype(dtype)
    expected = np.full(8, 3, dtype)
    actual, _ = run(by_llvm(text, target), 3, 50, expected, values)
    function.at(expected, np.arange(150) % 7, values)
    np.testing.assert_array_equal(actual, expected)
