"""Random kernels that are valid by construction, and give the same bits on every run.

Launch one as `name(const u32* in, u32* out)` with `blocks` blocks of `block` threads, any input,
and a zeroed output. A thread writes only its own words of the output. Floats stay within [-1, 1], so no NaN
arises.
"""

import itertools
import math
import random
import re
import struct
from dataclasses import dataclass

import numpy as np
from support.random_frames import Frame

BLOCKS = 2
SHAPES = [(32, 1, 1), (64, 1, 1), (128, 1, 1), (16, 4, 1), (8, 12, 1), (8, 4, 2), (4, 4, 4)]
TYPES = {"h": "b16", "r": "b32", "d": "b64", "f": "f32", "g": "f64", "p": "pred"}
BITS = {"h": 16, "r": 32, "d": 64, "f": 32, "g": 64}
INPUT_ROW = 64
"""Words of input for each thread."""
SCRATCH = 16
"""Words at the start of a thread's output row that it may write and read back."""
READ_ONCE = 4
"""Words after those, each read through the non-coherent cache and only then written."""
COLUMNS = 12
"""Further output words for each thread, a whole grid apart, that address chains reach."""
LOCAL_WORDS = 8
MAX_DEPTH = 3

HELPER = """\
.func (.param .b32 result) mix(.param .b32 a, .param .b64 cell)
{
    .reg .b32 %r<4>;
    .reg .b64 %rd<2>;
    ld.param.b32 %r1, [a];
    ld.param.b64 %rd1, [cell];
    ld.global.u32 %r2, [%rd1];
    mad.lo.s32 %r3, %r1, 40503, %r2;
    st.global.u32 [%rd1], %r1;
    st.param.b32 [result], %r3;
    ret;
}
"""


@dataclass(frozen=True)
class RandomKernel:
    ptx: str
    name: str
    block: tuple[int, int, int]
    blocks: int
    input_words: int
    output_words: int
    features: frozenset[str]

    def launch(self, seed=0):
        """Keywords for the interpreter's `run` and `assert_same_results`."""
        data = np.random.default_rng(seed).integers(0, 2**32, self.input_words, np.uint32)
        arguments = data, np.zeros(self.output_words, np.uint32)
        return {"arguments": arguments, "block": self.block, "grid": self.blocks}


def random_kernel(
    seed, size=40, open_rounding=False, local_arrays=False, long_lives=False, narrow=False, divides=False
):
    """`size` counts constructs, of about ten instructions each.

    With `open_rounding`, no sum or product has a rounding modifier, so the bits depend on what ptxas fuses.
    With `local_arrays`, about a third of the constructs use a stack frame such as nvcc makes.
    With `long_lives`, many values that could be computed again are made long before their uses.
    A `narrow` kernel has few variables, so that its first and last parts are short.
    One that `divides` does so in loops, by numbers that they do not change.
    """
    return _Writer(seed, open_rounding, local_arrays, long_lives, narrow, divides).kernel(size)


class _Writer:
    def __init__(self, seed, open_rounding, local_arrays, long_lives, narrow, divides):
        self.divides = divides
        self.open_rounding, self.long_lives, self.narrow = open_rounding, long_lives, narrow
        self.random = random.Random(seed)
        self.name = f"random_{seed}"
        self.block = self.random.choice(SHAPES)
        self.threads = math.prod(self.block)
        self.lines = []
        self.counts = dict.fromkeys(TYPES, 0)
        self.labels = 0
        self.variables = {kind: [] for kind in BITS}
        self.features = set()
        self.remaining = 0
        self.depth = 0
        self.uniform = True
        """Whether all threads of the block are known to be here together."""
        self.read_once = list(range(SCRATCH, SCRATCH + READ_ONCE))
        self.frame = Frame(self) if local_arrays else None

    @property
    def may_nest(self):
        return self.depth < MAX_DEPTH

    def emit(self, *instructions):
        self.lines += [f"    {instruction};" for instruction in instructions]

    def fresh(self, kind):
        self.counts[kind] += 1
        return f"%{kind}{self.counts[kind]}"

    def compute(self, kind, opcode, *operands):
        result = self.fresh(kind)
        self.emit(f"{opcode} {', '.join(map(str, (result, *operands)))}")
        return result

    def label(self):
        self.labels += 1
        return f"$L{self.labels}"

    def place(self, label):
        self.lines.append(f"{label}:")

    def pick(self, kind):
        return self.random.choice(self.variables[kind])

    def absorb(self, value, kind="r"):
        """Mixes a value into a variable, so that it reaches the output."""
        variable = self.pick(kind)
        self.emit(
            f"{self.random.choice(['add.s', 'xor.b', 'sub.s'])}{BITS[kind]} {variable}, {variable}, {value}"
        )

    def condition(self, source=None):
        bit = self.compute("r", "and.b32", source or self.pick("r"), 1 << self.random.randrange(12))
        return self.compute("p", f"setp.{self.random.choice(['eq', 'ne'])}.u32", bit, 0)

    def guard(self, predicate):
        return f"@{self.random.choice(['', '!'])}{predicate}"

    def kernel(self, size):
        self.prologue()
        self.remaining = size
        while self.remaining > size // 4:
            self.construct()
        if self.random.random() < 0.5:
            self.early_exit()
        while self.remaining > 0:
            self.construct()
        row = self.epilogue()
        grid = BLOCKS * self.threads
        shape = ", ".join(map(str, self.block))
        head = [
            ".version 7.8\n.target sm_75\n.address_size 64\n",
            '.file 1 "random.cu"',
            ".const .align 4 .u32 table[4] = {2654435761, 97, 1234567, 40503};\n",
            HELPER,
            *(self.frame.callees.values() if self.frame else ()),
            f".visible .entry {self.name}(.param .u64 in, .param .u64 out)",
            self.random.choice(["", f".maxntid {self.threads}, 1, 1", f".reqntid {shape}"]),
            "{",
            *(f"    .reg .{TYPES[kind]} %{kind}<{count + 1}>;" for kind, count in self.counts.items()),
            "    .reg .v2 .b32 %pair;\n    .reg .v4 .b32 %quad;",
            f"    .shared .align 4 .b8 exchange[{4 * self.threads}];",
            self.frame.declarations if self.frame else f"    .local .align 4 .b8 array[{4 * LOCAL_WORDS}];",
        ]
        ptx = "\n".join([*head, *self.lines, "}\n"]).replace("ROW_BYTES", str(4 * row))
        if self.open_rounding:
            ptx = re.sub(r"\b(add|sub|mul)\.r[nz]", r"\1", ptx)
        words = grid * INPUT_ROW, grid * (COLUMNS + row)
        return RandomKernel(ptx, self.name, self.block, BLOCKS, *words, frozenset(self.features))

    def prologue(self):
        compute = self.compute
        if self.frame:
            self.frame.open()
        self.input = compute("d", "cvta.to.global.u64", compute("d", "ld.param.u64", "[in]"))
        self.output = compute("d", "cvta.to.global.u64", compute("d", "ld.param.u64", "[out]"))
        x, y, z, nx, ny, nz = (
            compute("r", "mov.u32", f"%{r}.{axis}") for r in ("tid", "ntid") for axis in "xyz"
        )
        self.thread = compute("r", "mad.lo.s32", compute("r", "mad.lo.s32", z, ny, y), nx, x)
        size = compute("r", "mul.lo.s32", compute("r", "mul.lo.s32", nx, ny), nz)
        self.index = compute("r", "mad.lo.s32", compute("r", "mov.u32", "%ctaid.x"), size, self.thread)
        self.grid = compute("r", "mul.lo.s32", size, compute("r", "mov.u32", "%nctaid.x"))
        self.source = compute(
            "d", "add.s64", self.input, compute("d", "mul.wide.u32", self.index, 4 * INPUT_ROW)
        )
        rows = compute("d", "mad.wide.s32", self.grid, 4 * COLUMNS, self.output)
        self.row = compute("d", "add.s64", rows, compute("d", "mul.wide.s32", self.index, "ROW_BYTES"))
        self.common = compute("r", "ld.global.u32", f"[{self.input}]")
        for kind, least, most in (("r", 12, 30), ("h", 2, 5), ("d", 3, 8), ("f", 4, 12), ("g", 2, 6)):
            count = (5 if kind == "r" else 2) if self.narrow else self.random.randint(least, most)
            self.variables[kind] = [self.initial(kind) for _ in range(count)]
        self.constants = [self.initial("r") for _ in range(1 if self.narrow else self.random.randint(3, 8))]
        if self.frame:
            self.frame.fill()
        else:
            self.emit(*(f"st.local.u32 [array+{4 * word}], {self.pick('r')}" for word in range(LOCAL_WORDS)))
        self.emit(f"mov.v2.b32 %pair, {{{self.pick('r')}, {self.pick('r')}}}")

    def initial(self, kind):
        load = self.random.choice(["ld.global", "ld.global.nc"])
        address = f"[{self.source}+{8 * self.random.randrange(INPUT_ROW // 2)}]"
        if kind in "fg":
            word = self.compute("r", f"{load}.u32", address)
            whole = self.compute(kind, f"cvt.rn.{TYPES[kind]}.s32", word)
            return self.compute(kind, f"mul.rn.{TYPES[kind]}", whole, _literal(kind, 2.0**-31))
        return self.compute(kind, f"{load}.u{BITS[kind]}", address)

    def epilogue(self):
        """Stores every variable, and returns the length of a row in words."""
        offset = 4 * (SCRATCH + READ_ONCE)
        if self.frame:
            self.frame.sum_up()
        for constant in self.constants:
            self.absorb(constant)
        self.absorb(self.compute("r", "mov.b32", "%pair.x"))
        for kind in "dgrfh":
            for variable in self.variables[kind]:
                self.emit(f"st.global.{TYPES[kind]} [{self.row}+{offset}], {variable}")
                offset += BITS[kind] // 8
        self.emit("ret")
        return -(-offset // 16) * 4

    def construct(self):
        weights = {
            self.integers: 5, self.floats: 4, self.conversions: 2, self.predication: 2, self.carries: 1.5,
            self.own_stores: 2, self.loads: 2, self.local_array: 1, self.vectors: 1, self.scopes: 1,
            self.call: 0.6, self.atomic: 0.4, self.copies: 1,
        }  # fmt: skip
        if self.frame:
            weights[self.local_array] = 16
        if self.may_nest:
            weights |= {self.branch: 2, self.loop: 2, self.address_chain: 1, self.unset: 1}
            weights |= {self.irreducible: 0.4, self.switch: 0.4, self.common_products: 0.7}
        if self.long_lives and self.may_nest:
            weights |= {self.held_floats: 4, self.held_integers: 4}
        if self.uniform:
            weights |= {self.barrier: 1.5, self.shuffle: 1.5}
        if self.uniform and self.may_nest:
            weights[self.hoisted_table] = 1
        if self.divides and self.may_nest:
            weights[self.divisions] = 15
        if self.open_rounding:
            weights |= {self.expression: 14, self.halves: 1}
        elif self.depth == 0 and self.read_once:
            weights[self.nc_then_store] = 1.5
        (construct,) = self.random.choices(list(weights), list(weights.values()))
        self.remaining -= 1
        self.features.add(construct.__name__)
        if self.random.random() < 0.5:
            self.lines.append(f"    .loc 1 {len(self.lines)} 1")
        if self.random.random() < 0.05:
            self.place(self.label())
        construct()

    def body(self, uniform=False):
        outer = self.uniform
        self.uniform = outer and uniform
        self.depth += 1
        for _ in range(self.random.randint(1, 3)):
            self.construct()
        self.depth -= 1
        self.uniform = outer

    def integers(self):
        kind = self.random.choice("rrrdh")
        bits = BITS[kind]
        values = [self.pick(kind) for _ in range(3)] + (self.constants if kind == "r" else [])
        for _ in range(self.random.randint(2, 7)):
            first, second, third = values[-1], self.random.choice(values), self.random.choice(values)
            if self.random.random() < 0.3:
                second = self.random.choice([3, 8, 255, -7, 12345])
            opcode, *operands = self.random.choice(
                [
                    (opcode, first, second)
                    for opcode in ("add.s", "sub.s", "mul.lo.s", "xor.b", "min.u", "mul.hi.u")
                ]
                + [("mad.lo.s", first, second, third), ("neg.s", first), ("not.b", first)]
                + [(opcode, first, self.random.randrange(1, 9)) for opcode in ("shl.b", "shr.u", "shr.s")]
            )
            values.append(self.compute(kind, f"{opcode}{bits}", *operands))
        self.absorb(values[-1], kind)

    def floats(self):
        kind = self.random.choice("ffg")
        name, half = TYPES[kind], _literal(kind, 0.5)
        product = self.compute(
            kind, f"mul.{self.random.choice(['rn', 'rz'])}.{name}", self.pick(kind), self.pick(kind)
        )
        total = self.compute(
            kind, f"{self.random.choice(['add', 'sub'])}.rn.{name}", self.pick(kind), product
        )
        target = self.pick(kind)
        part = self.compute(kind, f"mul.rn.{name}", target, half)
        self.emit(
            f"fma.rn.{name} {target}, {total}, {_literal(kind, self.random.choice([0.25, -0.25]))}, {part}"
        )

    def expression(self):
        """Products with one reader or several, some negated, scaled, guarded, or added in a later block."""
        kind = self.random.choice("ffg")
        name = self.random.choice(["f32", "f32", "ftz.f32"]) if kind == "f" else "f64"
        literals = [_literal(kind, value) for value in (0.5, 0.25, 0.3, -0.7, 1.0)]

        def product():
            other = self.random.choice(literals) if self.random.random() < 0.25 else self.pick(kind)
            value = self.compute(kind, f"mul.{name}", self.pick(kind), other)
            match self.random.choices(["plain", "negated", "copied", "scaled", "divided"], [12, 3, 1, 1, 1]):
                case ["negated"]:
                    return self.compute(kind, f"neg.{name}", value)
                case ["copied"]:
                    return self.compute(kind, f"mov.{TYPES[kind]}", value)
                case ["scaled"]:
                    return self.compute(kind, f"mul.{name}", value, self.random.choice(literals))
                case ["divided"] if kind == "f":
                    divisor = self.compute(kind, f"add.{name}", self.pick(kind), _literal(kind, 3.0))
                    division = f"div.{self.random.choice(['approx', 'full'])}.{name}"
                    return self.compute(
                        kind, division, value, self.random.choice([divisor, _literal(kind, 3.0)])
                    )
            return value

        products = [product() for _ in range(self.random.randint(1, 4))]
        if self.may_nest and self.random.random() < 0.2:
            self.body(uniform=True)
        for _ in range(self.random.randint(1, 3)):
            terms = [self.random.choice(products), self.random.choice([*products, self.pick(kind)])]
            self.random.shuffle(terms)
            total = self.compute(kind, f"{self.random.choice(['add', 'sub'])}.{name}", *terms)
            # Three parts in [-1, 1], weighed so that the result neither leaves that range nor dies away.
            word = self.compute(kind, f"cvt.rn.{TYPES[kind]}.s32", self.pick("r"))
            noise = self.compute(kind, f"mul.{name}", word, _literal(kind, 0.39 * 2.0**-31))
            part = self.compute(kind, f"mul.{name}", total, _literal(kind, 0.3))
            guard = self.guard(self.condition()) if self.random.random() < 0.1 else ""
            self.emit(f"{guard} add.{name} {self.pick(kind)}, {part}, {noise}")
            self.absorb(self.compute("rd"[kind == "g"], f"mov.b{BITS[kind]}", total), "rd"[kind == "g"])

    def halves(self):
        a, b, c = (self.compute("r", "and.b32", self.pick("r"), 0xBBFFBBFF) for _ in range(3))
        left, right = self.compute("r", "mul.f16x2", a, b), self.compute("r", "mul.f16x2", b, c)
        self.absorb(
            self.compute(
                "r", f"{self.random.choice(['add', 'sub'])}.f16x2", left, self.random.choice([right, c])
            )
        )

    def conversions(self):
        word = self.pick("r")
        kind, *instruction = self.random.choice(
            [
                ("d", "cvt.s64.s32", word),
                ("d", "cvt.u64.u32", word),
                ("d", "mul.wide.s32", word, -24),
                ("d", "mad.wide.u32", word, self.pick("r"), self.pick("d")),
                ("d", "mov.b64", f"{{{word}, {self.pick('r')}}}"),
                ("d", "mov.b64", self.pick("g")),
                ("r", "cvt.u32.u64", self.pick("d")),
                ("r", "cvt.s32.s16", self.pick("h")),
                ("r", "mov.b32", self.pick("f")),
                ("h", "cvt.u16.u32", word),
            ]
        )
        self.absorb(self.compute(kind, *instruction), kind)

    def copies(self):
        kind = self.random.choice("rrdf")
        first, second = self.random.sample(self.variables[kind], 2)
        saved = self.compute(kind, f"mov.{TYPES[kind]}", first)
        self.emit(f"mov.{TYPES[kind]} {first}, {second}", f"mov.{TYPES[kind]} {second}, {saved}")

    def predication(self):
        predicate, target = self.condition(), self.pick("r")
        self.emit(f"{self.guard(predicate)} mad.lo.s32 {target}, {self.pick('r')}, 5, {self.pick('r')}")
        self.emit(f"{self.guard(predicate)} st.global.u32 {self.scratch()}, {target}")
        loaded = self.compute("r", "mov.u32", 7)
        self.emit(f"{self.guard(predicate)} ld.global.u32 {loaded}, [{self.source}+12]")
        self.absorb(self.compute("r", "selp.b32", loaded, self.pick("r"), self.condition()))

    def carries(self):
        first, *middle, last = self.random.sample(self.variables["r"], self.random.randint(2, 5))
        opcode, sources = self.random.choice([("add{}", 1), ("sub{}", 1), ("mad{}.lo", 2)])
        carrying = opcode.format("c")
        forms = [opcode.format("") + ".cc", *[carrying + ".cc"] * len(middle), carrying]
        for target, form in zip([first, *middle, last], forms, strict=True):
            operands = [self.pick("r") for _ in range(sources)]
            self.emit(f"{form}.u32 {target}, {', '.join(operands)}, {target}")
            if self.random.random() < 0.3:
                self.floats()

    def scratch(self):
        return f"[{self.row}+{4 * self.random.randrange(SCRATCH)}]"

    def own_stores(self):
        offset = self.compute("r", "and.b32", self.pick("r"), SCRATCH - 1)
        anywhere = f"[{self.compute('d', 'mad.wide.u32', offset, 4, self.row)}]"
        for _ in range(self.random.randint(2, 5)):
            address = self.random.choice([anywhere, self.scratch(), self.scratch()])
            if self.random.random() < 0.5:
                store = self.random.choice(["st", "st", "st", "st.volatile"])
                self.emit(f"{store}.global.u32 {address}, {self.pick('r')}")
            else:
                self.absorb(self.compute("r", "ld.global.u32", address))

    def loads(self):
        self.absorb(self.compute("r", "ld.const.u32", f"[table+{4 * self.random.randrange(4)}]"))
        kind = self.random.choice("hr")
        self.absorb(
            self.compute(kind, f"ld.global.nc.{self.random.choice('us')}8", f"[{self.source}+5]"), kind
        )

    def atomic(self):
        self.absorb(self.compute("r", "atom.global.add.u32", self.scratch(), self.pick("r")))

    def nc_then_store(self):
        address = f"[{self.row}+{4 * self.read_once.pop()}]"
        before = self.compute("r", "ld.global.nc.u32", address)
        self.emit(f"st.global.u32 {address}, {self.pick('r')}")
        self.constants.append(before)

    def local_array(self):
        if self.frame:
            self.frame.use()
            return
        base = self.compute("d", "mov.u64", "array")
        for stores in (True, False):
            index = self.compute("r", "and.b32", self.pick("r"), LOCAL_WORDS - 1)
            address = f"[{self.compute('d', 'mad.wide.u32', index, 4, base)}]"
            if stores:
                self.emit(f"st.local.u32 {address}, {self.pick('r')}")
            else:
                self.absorb(self.compute("r", "ld.local.u32", address))

    def vectors(self):
        low, high = self.fresh("r"), self.fresh("r")
        self.emit(f"ld.global.v2.u32 {{{low}, {high}}}, [{self.source}+{8 * self.random.randrange(8)}]")
        self.emit(f"st.global.v2.u32 [{self.row}+8], {{{high}, {self.pick('r')}}}")
        self.emit(f"ld.global.v4.u32 %quad, [{self.row}]", f"mov.b32 %quad.y, {low}")
        self.emit(f"st.global.v4.u32 [{self.row}+16], %quad")
        self.absorb(self.compute("r", "mov.b32", f"%pair.{self.random.choice('xy')}"))
        self.emit(f"mov.b32 %pair.{self.random.choice('xy')}, %quad.w")

    def scopes(self):
        shadowed, target, other = self.random.sample(self.variables["r"], 3)
        self.lines.append("    {")
        self.emit(
            ".reg .b32 t",
            f"add.s32 t, {shadowed}, 1",
            f".reg .b32 {shadowed}",
            f"mov.b32 {shadowed}, {other}",
        )
        if self.random.random() < 0.5:
            self.emit(".reg .pred p", f"setp.lt.u32 p, t, {shadowed}", "@p bra SKIP", "shl.b32 t, t, 3")
            self.place("SKIP")
        self.lines.append(
            f"    {{ .reg .b64 t; cvt.u64.u32 t, {shadowed}; shr.u64 t, t, 3; cvt.u32.u64 {shadowed}, t; }}"
        )
        self.emit(f"mad.lo.s32 {target}, t, {shadowed}, {target}")
        self.lines.append("    }")

    def call(self):
        result = self.fresh("r")
        self.lines.append("    {")
        self.emit(".param .b32 param0", f"st.param.b32 [param0+0], {self.pick('r')}")
        self.emit(".param .b64 param1", f"st.param.b64 [param1+0], {self.row}", ".param .b32 retval0")
        self.emit("call (retval0), mix, (param0, param1)", f"ld.param.b32 {result}, [retval0+0]")
        self.lines.append("    }")
        self.absorb(result)

    def barrier(self):
        base = self.compute("r", "mov.u32", "exchange")
        shifted = self.compute("r", "add.s32", self.thread, self.random.randrange(1, self.threads))
        other = self.compute("r", "rem.u32", shifted, self.threads)
        mine, theirs = (self.compute("r", "mad.lo.s32", thread, 4, base) for thread in (self.thread, other))
        self.emit(f"st.shared.u32 [{mine}], {self.pick('r')}", "bar.sync 0")
        value = self.compute("r", "ld.shared.u32", f"[{theirs}]")
        self.emit("bar.sync 0")
        self.absorb(value)

    def hoisted_table(self):
        """Shared words that are loaded before a loop and used inside it."""
        base = self.compute("r", "mov.u32", "exchange")
        mine = self.compute("r", "mad.lo.s32", self.thread, 4, base)
        self.emit(f"st.shared.u32 [{mine}], {self.pick('r')}", "bar.sync 0")
        row = self.compute("r", "mad.lo.s32", self.compute("r", "and.b32", self.thread, 15), 4, base)
        words = [
            self.compute("r", "ld.shared.u32", f"[{row}+{4 * n}]") for n in range(self.random.randint(3, 9))
        ]

        def each_trip(_):
            for word in words:
                self.absorb(word)

        # Nothing in the loop may write the table.
        self.uniform = False
        self.loop(each_trip)
        self.uniform = True
        self.emit("bar.sync 0")

    def common_products(self):
        """Each has a reader that is no addition, so ptxas fuses none, though they carry no `.rn`."""
        kind = self.random.choice("fg")
        name, half = TYPES[kind], _literal(kind, 0.5)
        factors = [self.compute(kind, f"mul.rn.{name}", self.pick(kind), half) for _ in range(3)]
        products = [
            self.compute(kind, f"mul.{name}", a, b)
            for a, b in itertools.combinations_with_replacement(factors, 2)
        ]
        for product in products:
            target = self.pick(kind)
            self.emit(f"fma.rn.{name} {target}, {target}, {half}, {product}")
        self.body()
        for product in products:
            target = self.pick(kind)
            self.emit(f"add.{name} {target}, {self.compute(kind, f'mul.rn.{name}', target, half)}, {product}")

    def held_floats(self):
        """Many products of one factor, which is itself cheap to make."""
        kind = self.random.choice("ffg")
        name, whole = TYPES[kind], "rd"[kind == "g"]
        a, b = (self.compute(kind, f"mul.rn.{name}", self.pick(kind), _literal(kind, 0.5)) for _ in range(2))
        factor = self.compute(kind, f"{self.random.choice(['add', 'sub', 'mul'])}.rn.{name}", a, b)
        values = [factor]
        for _ in range(self.random.randint(6, 12)):
            scale = _literal(kind, self.random.uniform(-0.5, 0.5))
            other = self.random.choice([a, b])
            opcode, *operands = self.random.choice(
                [("mul.rn", factor, scale), ("mul.rz", factor, scale), ("fma.rn", factor, scale, other)]
            )
            values.append(self.compute(kind, f"{opcode}.{name}", *operands))
        self.use_later([(whole, f"mov.b{BITS[kind]}", value) for value in values])

    def held_integers(self):
        """Constants, read-only loads, and sums that may wrap around before they are widened."""
        compute, choice = self.compute, self.random.choice
        words = [compute("r", "xor.b32", self.pick("r"), 0x55), self.index]
        doubles = [compute("d", "xor.b64", self.pick("d"), 0x55)]
        for _ in range(self.random.randint(6, 12)):
            word, double = choice(words), choice(doubles)
            number = choice([1, 4, -24, 2**31 - 1, -(2**31), 2654435761])
            kind, *instruction = choice(
                [
                    ("r", "mov.u32", number),
                    ("r", "mov.u32", "%ntid.y"),
                    ("r", "ld.global.nc.u32", f"[{self.source}+{4 * self.random.randrange(INPUT_ROW)}]"),
                    ("r", choice(["add.s32", "sub.s32"]), word, choice([number, *words])),
                    ("r", "mad.lo.s32", word, number, choice(words)),
                    ("r", "shl.b32", word, choice([1, 5, 31, 32])),
                    ("r", "cvt.u32.u64", double),
                    ("d", choice(["cvt.s64.s32", "cvt.u64.u32", "cvt.u64.s32"]), word),
                    ("d", f"mul.wide.{choice('su')}32", word, number),
                    ("d", f"mad.wide.{choice('su')}32", word, number, double),
                    ("d", choice(["add.s64", "sub.s64"]), double, choice([number, *doubles])),
                    ("d", "shl.b64", double, choice([2, 33])),
                ]
            )
            (words if kind == "r" else doubles).append(compute(kind, *instruction))
        self.use_later([("r", "not.b32", w) for w in words] + [("d", "not.b64", d) for d in doubles])

    def use_later(self, uses):
        """After other code, or on each trip of a loop."""

        def use(_=None):
            for kind, opcode, value in self.random.sample(uses, len(uses)):
                self.absorb(self.compute(kind, opcode, value), kind)

        if self.random.random() < 0.5:
            self.loop(use)
        else:
            self.body(uniform=True)
            use()

    def shuffle(self):
        self.absorb(
            self.compute("r", "shfl.sync.bfly.b32", self.pick("r"), self.random.randrange(1, 32), 31, -1)
        )
        if self.random.random() < 0.5:
            self.absorb(self.compute("r", "vote.sync.ballot.b32", self.condition(), -1))

    def early_exit(self):
        self.features.add("early_exit")
        leaves = self.compute("p", "and.pred", self.condition(), self.condition())
        self.emit(f"@{leaves} {self.random.choice(['ret', 'exit'])}")
        self.uniform = False

    def branch(self):
        uniform = self.random.random() < 0.3
        otherwise, end = self.label(), self.label()
        self.emit(f"{self.guard(self.condition(self.common if uniform else None))} bra {otherwise}")
        self.body(uniform)
        if self.random.random() < 0.5:
            self.emit(f"bra {end}")
            self.place(otherwise)
            self.body(uniform)
            self.place(end)
        else:
            self.place(otherwise)

    def loop(self, each_trip=None):
        uniform = self.random.random() < 0.5
        trips = self.compute("r", "and.b32", self.common if uniform else self.pick("r"), 3)
        counter, top, end = self.compute("r", "mov.u32", 0), self.label(), self.label()
        self.place(top)
        if self.random.random() < 0.3:
            self.emit('.pragma "nounroll"')
        if each_trip:
            each_trip(counter)
        self.body(uniform)
        if not uniform and self.random.random() < 0.3:
            self.emit(f"@{self.condition()} bra {end}")
            self.integers()
        previous = self.compute("r", "mov.u32", counter)
        self.emit(f"add.s32 {counter}, {counter}, 1")
        self.emit(f"@{self.compute('p', 'setp.le.u32', counter, trips)} bra {top}")
        self.absorb(previous)
        self.place(end)

    def address_chain(self):
        """Addresses that are built before a loop and used inside it."""
        stride = self.compute("d", self.random.choice(["mul.wide.s32", "mul.wide.u32"]), self.grid, 4)
        offset = self.compute("d", "shl.b64", self.compute("d", "cvt.s64.s32", self.index), 2)
        chains = []
        for base in (self.input, self.output):
            chains.append([self.compute("d", "add.s64", base, offset)])
            for _ in range(self.random.randint(3, COLUMNS - 1)):
                chains[-1].append(self.compute("d", "add.s64", chains[-1][-1], stride))

        def each_trip(counter):
            for address in chains[0]:
                self.absorb(self.compute("r", "ld.global.nc.u32", f"[{address}+4]"))
            for address in chains[1]:
                total = self.compute(
                    "r", "add.s32", self.compute("r", "ld.global.u32", f"[{address}]"), counter
                )
                self.emit(f"st.global.u32 [{address}], {self.compute('r', 'xor.b32', total, self.pick('r'))}")

        self.loop(each_trip)

    def divisions(self):
        """By a number of any length, which may be zero or negative. The checker wants no operand unset."""
        compute = self.compute
        first, second = (compute("d", "ld.global.nc.u64", f"[{self.source}+{at}]") for at in (8, 16))
        divisor = compute("d", "shr.s64", first, compute("r", "and.b32", self.index, 63))

        def each_trip(counter):
            dividend = compute("d", "mad.wide.u32", counter, 2654435761, second)
            for opcode in self.random.sample(["div.u64", "div.s64", "rem.u64", "rem.s64"], 2):
                self.absorb(compute("d", opcode, dividend, divisor), "d")

        self.loop(each_trip)

    def unset(self):
        """A value that is set under a condition, and later used under the same one."""
        predicate, kind = self.condition(), self.random.choice("rd")
        value, skip_set, skip_use = self.fresh(kind), self.label(), self.label()
        setting = f"add.s{BITS[kind]} {value}, {self.pick(kind)}, {self.pick(kind)}"
        if self.random.random() < 0.5:
            self.emit(f"@{predicate} {setting}")
        else:
            self.emit(f"@!{predicate} bra {skip_set}", setting)
            self.place(skip_set)
        self.body(uniform=True)
        self.emit(f"@!{predicate} bra {skip_use}")
        self.absorb(value, kind)
        self.place(skip_use)

    def irreducible(self):
        counter, first, second = self.compute("r", "mov.u32", 0), self.label(), self.label()
        # ptxas 13.0 miscompiles such a loop if the threads of one warp enter it at different points.
        self.emit(f"@{self.condition(self.common)} bra {second}")
        for label in (first, second):
            self.place(label)
            self.body()
        self.emit(f"add.s32 {counter}, {counter}, 1")
        self.emit(f"@{self.compute('p', 'setp.lt.u32', counter, 3)} bra {first}")

    def switch(self):
        table, end, *cases = (self.label() for _ in range(5))
        index = self.compute("r", "rem.u32", self.pick("r"), len(cases))
        self.place(table)
        self.emit(f".branchtargets {', '.join(cases)}", f"brx.idx {index}, {table}")
        for case in cases:
            self.place(case)
            self.body()
            if self.random.random() < 0.7:
                self.emit(f"bra {end}")
        self.place(end)


def _literal(kind, value):
    return f"0f{struct.pack('>f', value).hex()}" if kind == "f" else f"0d{struct.pack('>d', value).hex()}"
