"""The faults of Triton and ptxas that a launch mends, each of which gave wrong values on Hopper."""

import re

import pytest

from codegen.runtime import vetting

LOOP = """
%ring = ttg.local_alloc : () -> !ttg.memdesc<2x64x64xbf16>
%first = ttg.memdesc_index %ring[%c0]
%second = ttg.memdesc_index %ring[%c1]
%now = ttg.memdesc_index %ring[%turn]
%turned = ttg.memdesc_trans %now
%dot = ttng.warp_group_dot %other, %turned, %total {isAsync = true}
%done = ttng.warp_group_dot_wait %dot {pendings = 1 : i32}
%next = ttg.memdesc_index %ring[%later]
%copy = ttg.async_copy_global_to_local %address, %next
"""


def test_a_ring_with_no_spare_buffer_may_not_be_refilled_under_a_dot():
    assert vetting._refills_too_soon(LOOP)
    assert not vetting._refills_too_soon(LOOP.replace("<2x", "<3x"))
    assert not vetting._refills_too_soon(LOOP.replace("pendings = 1", "pendings = 0"))
    assert not vetting._refills_too_soon(LOOP.replace("%other, %turned", "%other, %other"))


def test_each_dot_of_such_a_kernel_is_waited_for_once():
    ptx = f"{vetting._COMMIT}\n{vetting._COMMIT}"
    mend = vetting._Vetted(None, {}).mended
    assert mend(LOOP, mend(LOOP, ptx)).count(vetting._WAIT) == 2 and mend("", ptx) == ptx


def descriptors(*steps):
    sums = [f"add.s64 %rd{n}, %rd9, {step};" for n, step in enumerate(steps)]
    return "\n".join([*sums, *(f"wgmma.mma_async {{%r1}}, %rd{n};" for n in range(len(steps)))])


@pytest.mark.parametrize("steps", [(2**62 + 130, 2**62 + 2), (-(2**62) - 2, 2**40)])
def test_descriptors_that_do_not_ascend_are_added_in_halves(steps):
    mended = vetting._with_narrow_sums(descriptors(*steps))
    halves = re.findall(r"lo, lo, (-?\d+); add.s32 hi, hi, (-?\d+);", mended)
    assert tuple(int(low) + int(high) * 2**32 for low, high in halves) == steps
    assert "add.s64" not in mended


def test_descriptors_that_ascend_are_left_alone():
    ptx = descriptors(2**62 + 2, 2**62 + 130)
    assert vetting._with_narrow_sums(ptx) == ptx
