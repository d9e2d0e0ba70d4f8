"""Planted faults are reported with their place, and their sound neighbours are not."""

import numpy as np
import pytest

from tests.gpu_nvptx.simulator.programs import by_hand, run
from tracejit.gpu_nvptx.driver.interface import DeviceError, Launch
from tracejit.gpu_nvptx.simulator import Simulator

HEAD = ".shared .align 16 .b8 s[256]; .shared .align 4 .b8 next[256]; .const .align 4 .b8 c[4] = {1};"
SETUP = """.local .align 4 .b8 stack[8]; mad.wide.u32 %d0, %t, 4, %a0; mov.u32 %r1, s;
mad.lo.u32 %r2, %t, 4, %r1; xor.b32 %r3, %r2, 4; xor.b32 %r4, %t, 32; mad.lo.u32 %r4, %r4, 4, %r1;
setp.eq.u32 %p0, %t, 5; setp.eq.u32 %p1, %b, 2; and.pred %p2, %p0, %p1;
"""
WRITE, READ_MINE, READ_NEIGHBOUR, READ_OTHER_WARP, READ_FIRST = (
    "st.shared.u32 [%r2], 1;",
    *(f"ld.shared.u32 %r0, [%r{i}];" for i in (2, 3, 4, 1)),
)
BARRIER, WARP_BARRIER = "bar.sync 0;", "bar.warp.sync -1;"
COPY = "cp.async.ca.shared.global [%r2], [%d0], 4; cp.async.commit_group;"


def launch(body):
    return run(by_hand(SETUP + body, head=HEAD), 3, 64, np.zeros(64, np.uint32))


def test_a_report_names_the_place():
    with pytest.raises(DeviceError) as caught:
        launch("@%p2 st.global.u32 [%d0+236], 1;")
    assert str(caught.value) == (
        "kernel k, PTX line 11 `@%p2 st.global.u32 [%d0+236], 1;`, block 2, thread 5: out-of-bounds write of "
        "4 bytes (global) at offset 256 of the allocation at 0x100000000100, which has 256 bytes"
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("ld.global.u32 %r0, [%d0+4];", "thread 63: out-of-bounds read"),
        ("ld.global.u32 %r0, [%d0+-4];", "thread 0: out-of-bounds read .* offset -4"),
        ("ld.global.u32 %r0, [%a0+256];", "out-of-bounds read"),
        ("red.global.add.u32 [%d0+4], 1;", "out-of-bounds atomic"),
        ("st.shared.u32 [%r2+4], 1;", "thread 63: out-of-bounds write .* of `s`"),
        ("st.local.u32 [stack+8], 1;", "out-of-bounds write .* of `stack`"),
        ("ld.const.u32 %r0, [c+4];", "out-of-bounds read .* of `c`"),
        ("mov.u64 %d1, s; st.u32 [%d1], 1;", "no live allocation"),
        ("cvta.shared.u64 %d1, s; st.global.u32 [%d1], 1;", "out-of-bounds write"),
        ("cvta.const.u64 %d1, c; st.u32 [%d1], 1;", "forbidden write"),
        ("ld.global.u32 %r0, [%a0+2];", "misaligned read"),
        ("@%p2 ld.global.v4.u32 {%r5, %r6, %r7, %r8}, [%d0];", "block 2, thread 5: misaligned read of 16"),
        ("@%p0 st.shared.v2.u32 [next], {1, 2};", "misaligned write"),
        (READ_MINE, "uninitialized read .* of `s`"),
        (f"@!%p2 {WRITE} {READ_MINE}", "block 2, thread 5: uninitialized read .* offset 20 of `s`"),
        ("st.local.u16 [stack], 1; ld.local.u32 %r0, [stack];", "uninitialized read .* of `stack`"),
        ("@!%p2 st.local.u32 [stack], 1; ld.local.u32 %r0, [stack];", "block 2, thread 5: uninitialized"),
        ("red.shared.add.u32 [s], 1;", "uninitialized"),
        (COPY + READ_MINE, "uninitialized"),
        (WRITE + COPY + "cp.async.wait_group 1;" + READ_MINE, "uninitialized"),
        (COPY + BARRIER + "cp.async.wait_all;" + READ_NEIGHBOUR, "race"),
        ("st.shared.u32 [s], 1;", "race on shared `s`.* write from the write"),
        (WRITE + READ_NEIGHBOUR, "thread 0: race .* read from the write by thread 1"),
        (WRITE + BARRIER + READ_NEIGHBOUR + WRITE, "race .* write from the read"),
        (WRITE + BARRIER + READ_FIRST + WRITE, "race .* by other threads"),
        (WRITE + WARP_BARRIER + READ_OTHER_WARP, "race .* by warp 1"),
        (WRITE + WARP_BARRIER + READ_NEIGHBOUR + WRITE, "race"),
        (WRITE + "setp.lt.u32 %p3, %t, 32; @%p3 " + WARP_BARRIER + READ_NEIGHBOUR, "thread 32: race"),
        (WRITE + "shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;" + READ_NEIGHBOUR, "race"),
        (WRITE + "@!%p1 " + BARRIER + READ_NEIGHBOUR, "block 2, thread 0: race"),
        (WRITE + "@%p2 ld.shared.u8 %r0, [s+3];", "block 2, thread 5: race"),
        (WRITE + "@%p0 ld.shared.v2.u32 {%r5, %r6}, [%r2+-4];", "race .* by thread 4"),
        (WRITE + "red.shared.add.u32 [s], 1;", "race .* atomic from the write"),
        ("@!%p2 " + BARRIER, "block 2, thread 0: divergent barrier"),
        ("@%p0 bar.sync 0; @!%p0 bar.sync 0;", "divergent barrier"),
        ("@%p0 barrier.sync 0;\n@!%p0 barrier.sync 1;", "deadlock.* 1 at line 11, 63 at line 12"),
        ("@%p0 bar.warp.sync -1; bar.sync 0;", "deadlock"),
        ("shfl.sync.idx.b32 %r0, %t, 0, 31, 255;", "thread 8: .* not in the member mask"),
        ("@%p2 trap;", "block 2, thread 5: .*trap"),
    ],
)
def test_fault(body, message):
    with pytest.raises(DeviceError, match=message):
        launch(body)


@pytest.mark.parametrize(
    "body",
    [
        WRITE + READ_MINE,
        WRITE + BARRIER + READ_OTHER_WARP + BARRIER + WRITE + READ_MINE,
        WRITE + WARP_BARRIER + READ_NEIGHBOUR + WARP_BARRIER + READ_MINE + WRITE,
        WRITE + "@%p1 " + BARRIER + "@!%p1 " + BARRIER + READ_FIRST,
        WRITE + BARRIER + "red.shared.max.u32 [s], 0;" * 2 + BARRIER + READ_FIRST,
        WRITE + "@%p0 ld.shared.u32 %r5, [%r1+20];" + READ_MINE,
        "add.u32 %r5, %r1, %t; st.shared.u8 [%r5], 1; ld.shared.u8 %r0, [%r5];",
        "st.global.u32 [%d0], 1; @%p0 exit;" + WRITE + "barrier.sync 0;" + READ_FIRST,
    ],
)
def test_sound_code_passes(body):
    assert (launch(body + "st.global.u32 [%d0], %r0;")[0] == 1).all()


MMA = "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%r0,%r1,%r2,%r3}, {0,0,0,0}, {0,0}, {%t,%t,%t,%t};"


@pytest.mark.parametrize(
    ("ptx", "message"),
    [
        (by_hand("frobnicate.b32 %r0;"), "kernel k, PTX line 8 `frobnicate.b32 %r0;`: unknown instruction"),
        (by_hand("add.odd.s32 %r0, %t, 1;"), "unknown instruction or modifier"),
        (by_hand("ld.global.odd.u32 %r0, [%a0];"), "unknown instruction or modifier"),
        (by_hand("add.s32 %r0, %t;"), "expected 3 operands"),
        (by_hand("add.s32 %r0, %t, %a0;"), "expected an operand of 32 bits"),
        (by_hand("add.s32 %r99, %t, 1;"), "not a declared register"),
        (by_hand("mov.u32 %r0, %clock;"), "not a declared register"),
        (by_hand("cvt.f32.f64 %r0, %a0;"), "needs a rounding mode"),
        (by_hand("bra nowhere;"), "line 8.*not defined"),
        (by_hand("", head=".func f() { ret; }"), "line 4.*not a function"),
        (by_hand("", head=".extern .shared .b8 s[];"), "extern"),
        (by_hand("").replace("u64 p0", "u32 p0"), "64-bit parameter"),
        (by_hand(MMA, target=75), "needs sm_80"),
        (by_hand("", target=100), "targets sm_100, but the device is sm_90"),
        (by_hand(".shared .b8 s[49153]; mov.u32 %r0, s;"), "49153 bytes of static shared memory"),
        (by_hand("", parameters=513), "4104 bytes of parameters"),
        (by_hand("").replace("entry k", "entry other"), "no kernel k"),
    ],
    ids=lambda value: value[-30:],
)
def test_refusal(ptx, message):
    with pytest.raises(DeviceError, match=message):
        Simulator().load(ptx, ["k"])


def test_mma_needs_a_whole_warp():
    with pytest.raises(DeviceError, match="divergent"):
        run(by_hand(MMA), 1, 16, 0)


@pytest.mark.parametrize(
    ("tuning", "blocks", "threads", "arguments", "message"),
    [
        ("", 1, 1025, (0,), "1 to 1024 threads"),
        (".maxntid 128, 1, 1", 1, 256, (0,), "1 to 128 threads"),
        (".reqntid 128", 1, 64, (0,), "takes 128 threads"),
        ("", 0, 1, (0,), "blocks, got 0"),
        ("", 2**31, 1, (0,), "blocks"),
        ("", 1, 1, (), "1 arguments, got 0"),
    ],
)
def test_launch_limits(tuning, blocks, threads, arguments, message):
    device = Simulator()
    (kernel,) = device.load(by_hand("").replace(") {", f") {tuning} {{"), ["k"])
    for attempt in (device.launch, lambda one: device.record([one])):
        with pytest.raises(DeviceError, match=message):
            attempt(Launch(kernel, blocks, threads, arguments))
