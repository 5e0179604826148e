"""Checks the ledger's instruments on kernels and listings whose counts are known. .ci/ledger runs these first."""

import tempfile
import unittest
from pathlib import Path

from . import accesses, budgets, loops
from .loops import Loop
from .measure import Row
from .record import Unmeasured

# The main loop's last block comes first, and the loop holds a smaller one.
AMD_LISTING = """
\tv_fma_f32 v0, v1, v2, v3
\ts_branch .LBB0_2
.LBB0_1:
\tv_dual_fmac_f32 v0, v1, v2 :: v_dual_fmac_f32 v3, v4, v5
\ts_cbranch_scc1 .LBB0_4
.LBB0_2:
\ts_waitcnt vmcnt(0)
\tv_mad_u32_u24 v0, v1, v2, v3
\tv_dot2_f32_f16 v0, v1, v2, v0
\tv_fmac_f32_e32 v0, v1, v2
.LBB0_3:
\tv_fmac_f32_e32 v0, v1, v2
\ts_cbranch_execnz .LBB0_3
\ts_branch .LBB0_1
.LBB0_4:
\ts_endpgm
"""
INTEL_LISTING = """
_0_001:
        sync.nop                             null                             {$9.dst}     // $245
        dpas.8x8 (8|M0)          r77:f         r77:f             r21:hf            r53.0:hf         {$3} // $994
        mad (8|M0)              r14.0<1>:f    r6.0<0;0>:f       acc0.0<1;0>:f     r18.0<1>:f
(W&f0.0) jmpi                                _0_001                                          // $12
"""
NVIDIA_LISTING = """
.L_x_1:
        /*0010*/                   IDP.4A.S8.S8 R12, R8, R4, RZ ;
        /*0020*/                   IDP.4A.S8.S8 R13, R8, 0x1010101, RZ ;
        /*0030*/                   FFMA R0, R1, R2, R0 ;
        /*0040*/              @!P0 BRA `(.L_x_1) ;
        /*0050*/                   EXIT ;
"""


class InnerLoops(unittest.TestCase):
    def test_a_scattered_loop_is_counted_without_the_one_inside_it(self) -> None:
        self.assertEqual(loops.inner_loop(AMD_LISTING, loops.AMD), Loop(instructions=6, multiplies=5, widest=2))

    def test_scales_and_sums_are_not_multiplies(self) -> None:
        self.assertEqual(loops.inner_loop(INTEL_LISTING, loops.INTEL), Loop(instructions=3, multiplies=128, widest=128))
        self.assertEqual(loops.inner_loop(NVIDIA_LISTING, loops.NVIDIA), Loop(instructions=4, multiplies=4, widest=4))

    def test_a_matrix_instruction_counts_one_work_items_share(self) -> None:
        self.assertEqual(loops.amd_multiplies("v_wmma_f32_16x16x16_f16 v[0:7], v[8:15], v[16:23], v[0:7]"), 128)
        self.assertEqual(loops.nvidia_multiplies("HMMA.16816.F32 R4, R8, R12, R4"), 64)
        self.assertEqual(loops.nvidia_multiplies("HGMMA.64x256x16.F32 R24, gdesc[UR4], R24"), 2048)


class Accesses(unittest.TestCase):
    def replay(self, body: str) -> dict[str, float]:
        head = "kernel void f(global uint* x, local uint* room) { const uint i = get_local_id(0);"
        body = accesses.INLINE_PTX.sub(accesses.in_place_of_ptx, body)
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder) / "f.cl"
            source.write_text(f"{(accesses.HERE / 'stand_ins.cl').read_text()}{head}{body}}}")
            return accesses.count(source, ["f", "0", "64", "buffer:8192", "local:8192"])

    def test_a_stride_wastes_sectors_and_banks(self) -> None:
        counts = self.replay("room[4 * i] = x[16 * i]; barrier(CLK_LOCAL_MEM_FENCE);")
        expected = {"lines an access": 16, "sector use": 1 / 8, "bytes a load": 4, "bank conflicts": 4, "barriers": 1}
        self.assertEqual(counts, expected)

    def test_inline_ptx_keeps_its_accesses(self) -> None:
        copy = '"cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((size_t)(room + 8 * i)), "l"(x + 4 * i)'
        counts = self.replay(f"__asm__ volatile({copy});")
        expected = {"lines an access": 4, "sector use": 1, "bytes a load": 16, "bank conflicts": 2, "barriers": 0}
        self.assertEqual(counts, expected)

    def test_a_stand_in_keeps_the_loads_that_feed_it(self) -> None:
        self.assertEqual(self.replay("arm_dot(x[i], x[2 * i]);")["lines an access"], 1.5)

    def test_a_bad_address_gives_no_counts(self) -> None:
        self.assertRaises(Unmeasured, self.replay, "room[i] = x[64 * i];")


class Budgets(unittest.TestCase):
    def test_only_a_loss_beyond_the_margin_fails(self) -> None:
        def faults(launches: int, sector_use: float) -> int:
            recorded = Row("a job", "H100", {"launches": 100, "sector use": 0.5})
            row = Row("a job", "H100", {"launches": launches, "sector use": sector_use})
            return len(list(budgets.over_recorded(row, recorded)))

        self.assertEqual([faults(104, 0.49), faults(10, 1), faults(106, 0.5), faults(106, 0.4)], [0, 0, 1, 2])

    def test_a_fixed_budget_holds_on_its_own_cards(self) -> None:
        counts = {"launches": 450, "share on matrix units": 0.0}
        faults = [len(list(budgets.over_fixed(Row("7B prefill", card, counts)))) for card in ("H100", "Mali-G610")]
        self.assertEqual(faults, [1, 0])
