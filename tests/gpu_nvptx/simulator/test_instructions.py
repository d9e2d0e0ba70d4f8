"""Corners of instructions that compilers seldom reach, worked out from the PTX manual."""

import numpy as np
import pytest

from tests.gpu_nvptx.simulator.programs import by_hand, each, run

ONES, NAN, ONE = 0xFFFFFFFF, 0x7FC00000, 0x3F800000
CASES = [
    ("shl.b32", [1, 32], 0),
    ("shr.s32", [0x80000000, 256], ONES),
    ("shr.u32", [ONES, 2**31], 0),
    ("shf.l.clamp.b32", [0x11111111, 0x22222222, 40], 0x11111111),
    ("shf.r.wrap.b32", [0x11111111, 0x22222222, 40], 0x22111111),
    ("bfe.s32", [0x00000A00, 8, 4], 0xFFFFFFFA),
    ("bfe.s32", [0x80000000, 28, 16], 0xFFFFFFF8),
    ("bfe.s32", [ONES, 3, 0], 0),
    ("bfe.u32", [ONES, 28, 16], 15),
    ("bfi.b32", [0xFF, 0x12345678, 28, 8], 0xF2345678),
    ("bfi.b32", [7, ONES, 0, 32], 7),
    ("prmt.b32", [0x33221180, 0x77665544, 0x9870], 0x00FF7780),
    ("lop3.b32", [0xF0, 0xCC, 0xAA, 0x1A], 0x1A),
    ("bfind.u32", [0], ONES),
    ("bfind.s32", [0xFFFFFF00], 7),
    ("bfind.shiftamt.u32", [0x100], 23),
    ("div.s32", [0x80000000, ONES], 0x80000000),
    ("rem.s32", [0x80000000, ONES], 0),
    ("div.u32", [5, 0], ONES),
    ("mad.hi.s32", [ONES, 1, 5], 4),
    ("add.sat.s32", [0x7FFFFFFF, 1], 0x7FFFFFFF),
    ("min.s16x2", [0x8000_0005, 0x0001_0003], 0x8000_0003),
    ("cvt.s32.s8", [0x1280], 0xFFFFFF80),
    ("cvt.s8.s32", [0x1280], 0xFFFFFF80),
    ("cvt.sat.u8.s32", [300], 255),
    ("cvt.sat.u32.s32", [ONES], 0),
    ("cvt.rzi.s32.f32", [NAN], 0),
    ("cvt.sat.f32.f32", [NAN], 0),
    ("cvt.rna.tf32.f32", [0x3F801000], 0x3F802000),
    ("cvt.rna.tf32.f32", [0xBF800FFF], 0xBF800000),
    ("cvt.rn.tf32.f32", [0x3F801000], ONE),
    ("cvt.rn.bf16x2.f32", [ONE, 0x40008001], 0x3F80_4001),
    ("cvt.rn.relu.f16x2.f32", [ONE, 0xBF800000], 0x3C00_0000),
    ("copysign.f32", [0x80000000, ONE], 0xBF800000),
    ("min.f32", [0, 0x80000000], 0x80000000),
    ("max.f32", [NAN, ONE], ONE),
    ("add.f32", [1, 1], 2),
    ("add.ftz.f32", [1, 1], 0),
    ("add.rp.f32", [ONE, 1], ONE + 1),
    ("div.rz.f32", [ONE, 0x40400000], 0x3EAAAAAA),
    ("mul.sat.f32", [0x40000000, ONE], ONE),
    ("ex2.approx.f32", [0x40400000], 0x41000000),
    ("rsqrt.approx.f32", [0x40800000], 0x3F000000),
]


@pytest.mark.parametrize(("opcode", "operands", "expected"), CASES)
def test_corner(opcode, operands, expected):
    names = ", ".join(f"%x{i}" for i in range(len(operands)))
    assert (
        each(f"{opcode} %z, {names}", np.uint32, *(np.full(2, x, np.uint32) for x in operands))[1] == expected
    )


def test_braces_pack_unpack_and_scope_names():
    code = """{ .reg .b16 low, %r1; mov.b32 {low, %r1}, %x0;
                { .reg .b16 low; mov.b16 low, 0; }
                mov.b32 %r2, {%r1, low}; }
              mov.b32 %r1, 7; mov.b64 %z, {%r1, %r2}"""
    assert each(code, np.uint64, np.array([0x11112222], np.uint32)) == 0x22221111_00000007


def by_thread(body, threads=64, blocks=2, head=""):
    """What each thread leaves in %r0."""
    store = f"mad.lo.u32 %r18, %b, {threads}, %t; mad.wide.u32 %d8, %r18, 4, %a0; st.global.u32 [%d8], %r0;"
    return run(by_hand(body + store, head=head), blocks, threads, np.zeros((blocks, threads), np.uint32))[0]


T = np.arange(64)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("shfl.sync.down.b32 %r0, %t, 3, 31, -1;", np.where(T % 32 < 29, T + 3, T)),
        ("shfl.sync.up.b32 %r0, %t, 2, 0x1800, -1;", np.where(T % 8 >= 2, T - 2, T)),
        ("shfl.sync.idx.b32 %r0, %t, 21, 0x101f, -1;", T // 16 * 16 + 5),
        ("shfl.sync.bfly.b32 %r0|%p0, %t, 8, 0x181f, -1; @!%p0 mov.b32 %r0, 99;", np.where(T & 8, T - 8, 99)),
        ("setp.lt.u32 %p0, %t, 35; vote.sync.ballot.b32 %r0, !%p0, -1;", np.where(T < 32, 0, ONES - 7)),
        ("setp.lt.u32 %p0, %t, 35; vote.sync.all.pred %p1, %p0, -1; selp.u32 %r0, 1, 0, %p1;", T < 32),
        ("setp.eq.u32 %p0, %t, 35; vote.sync.any.pred %p1, %p0, -1; selp.u32 %r0, 1, 0, %p1;", T >= 32),
        ("redux.sync.add.u32 %r0, %t, -1;", np.where(T < 32, 496, 1520)),
        ("mov.b32 %r0, 9; setp.lt.u32 %p0, %t, 3; @%p0 activemask.b32 %r0;", np.where(T < 3, 7, 9)),
        ("setp.lt.u32 %p0, %t, 35; bar.red.popc.u32 %r0, 0, %p0;", 35 + 0 * T),
    ],
)
def test_collectives(body, expected):
    np.testing.assert_array_equal(by_thread(body), [expected] * 2)


def test_a_shuffle_from_an_absent_thread_gives_nan():
    values = by_thread("shfl.sync.down.b32 %r0, %t, 1, 31, -1;", threads=5)[0]
    assert values[:4].tolist() == [1, 2, 3, 4] and np.isnan(values.view(np.float32)[4])


def test_threads_reconverge_whatever_the_layout():
    # The join comes first in the text, and the loop's rare arm last.
    body = """bra start;
        join: add.u32 %r1, %r1, 1; activemask.b32 %r2; and.b32 %r0, %r0, %r2;
              setp.lt.u32 %p1, %r1, 5; @%p1 bra loop; bra done;
        start: mov.b32 %r0, -1; mov.b32 %r1, 0;
        loop: setp.eq.u32 %p0, %r1, %t; @%p0 bra rare; bra join;
        rare: mov.b32 %r3, 0; bra join;
        done:"""
    assert (by_thread(body) == ONES).all()


@pytest.mark.parametrize(
    ("instruction", "found", "last"),
    [
        ("atom.global.add.u32 %r0, [%a1], 2", 2 * np.arange(128), 256),
        ("atom.global.inc.u32 %r0, [%a1], 4", np.arange(128) % 5, 3),
        ("atom.global.exch.b32 %r0, [%a1], 7", [0] + [7] * 127, 7),
        ("atom.global.cas.b32 %r0, [%a1], 0, 7", [0] + [7] * 127, 7),
        ("atom.global.add.f32 %r0, [%a1], 0f00000001", [0] * 128, 0),
    ],
)
def test_atomics_take_turns(instruction, found, last):
    store = "mad.lo.u32 %r1, %b, 64, %t; mad.wide.u32 %d0, %r1, 4, %a0; st.global.u32 [%d0], %r0;"
    old, cell = run(by_hand(f"{instruction}; {store}", 2), 2, 64, np.zeros(128, "u4"), np.zeros(1, "u4"))
    assert sorted(old) == sorted(found) and cell == last
