import pytest
from support.kernels import lines, loads, module_of, stores

PREFETCH, LOAD = "prefetch.global.L2", "ld.global.f32"
COUNT = 20
STRIDE = "ld.global.u32 %r2, [%rd0+4]; mul.wide.s32 %rd2, %r2, 4; mov.u64 %rd9, %rd1;\n"


def update(address):
    return f"ld.global.f32 %f1, [{address}]; add.rn.f32 %f2, %f1, %f1; st.global.f32 [{address}], %f2;\n"


def strided_updates():
    """Each address is made just before it is needed."""
    rows = range(10, 10 + COUNT)
    return STRIDE + "".join(f"add.s64 %rd{i}, %rd{i - 1}, %rd2;{update(f'%rd{i}')}" for i in rows)


def leads(rewritten):
    """At each load, the requests that are out for later ones."""
    accesses = [opcode for opcode in rewritten.opcodes if opcode in (PREFETCH, LOAD)]
    places = [place for place, opcode in enumerate(accesses) if opcode == LOAD]
    return [place - 2 * earlier for earlier, place in enumerate(places)]


@pytest.mark.parametrize("ahead", [1, 2, 4])
def test_loads_behind_stores_are_asked_for_ahead(rewrite, ahead):
    result = rewrite(module_of(strided_updates()), f"prefetch(ahead={ahead})")
    assert result.opcodes.count(PREFETCH) == COUNT - 1
    assert all(ahead <= lead < 2 * ahead for lead in leads(result)[: -2 * ahead])


def test_the_requests_keep_no_address_alive(rewrite):
    module = module_of(strided_updates())
    near, far = (rewrite(module, f"prefetch(ahead={ahead})").peak for ahead in (1, 10))
    assert far <= near + 2


def test_recomputed_addresses_are_seen_through(rewrite):
    chain = "".join(f"add.s64 %rd{i}, %rd{i - 1}, %rd2;" for i in range(10, 10 + COUNT))
    updates = "".join(update(f"%rd{i}") for i in range(10, 10 + COUNT))
    module = module_of(f"{STRIDE}{chain} AGAIN: {updates} setp.gt.f32 %p1, %f2, 0.0; @%p1 bra AGAIN;")
    result = rewrite(module, "remat(target=8); prefetch(ahead=2)")
    assert result.in_loops().count(PREFETCH) == COUNT - 1
    assert result.peak < result.peak_before / 2


def test_a_load_behind_a_barrier_is_asked_for_before_it(rewrite):
    body = f"{loads(1)} bar.sync 0; ld.global.f32 %f2, [%rd1+9000]; {stores(2)}"
    assert rewrite(module_of(body), "prefetch(ahead=4)").is_before(PREFETCH, "bar.sync")


LEFT_ALONE = {
    "ptxas can start them together": loads(COUNT) + stores(COUNT),
    "the whole block shares the address": lines(update("%rd0+{at}"), COUNT),
    "they read a line that is at hand": "".join(update(f"%rd1+{4 * i}") for i in range(COUNT)),
    "they may not run": "setp.eq.u32 %p1, %r0, 0;" + lines("@%p1 " + update("%rd1+{at}"), COUNT),
    "each address is loaded": "mov.u64 %rd9, %rd1;"
    + "".join(f"ld.global.u64 %rd{i}, [%rd{i - 1}]; st.global.u32 [%rd0], 1;" for i in range(10, 14)),
    "the pointer moves under a condition": "setp.eq.u32 %p1, %r0, 0;"
    + (update("%rd1") + "@%p1 add.s64 %rd1, %rd1, 4096;") * 4,
}


@pytest.mark.parametrize("reason", LEFT_ALONE)
def test_other_loads_are_left_alone(rewrite, reason):
    assert PREFETCH not in rewrite(module_of(LEFT_ALONE[reason]), "prefetch(ahead=4)").opcodes


def test_a_long_chain_of_additions_needs_no_deep_recursion(rewrite):
    chain = "".join(f"add.s64 %rd{i}, %rd{i - 1}, 128;" for i in range(2, 900))
    result = rewrite(module_of(update("%rd1") + chain + update("%rd899")), "prefetch(ahead=2)")
    assert result.opcodes.count(LOAD) == 2
