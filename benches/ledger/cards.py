"""The cards that driver.c poses as: what their makers' drivers report, and which compiler their kernels go to."""

import struct
from dataclasses import dataclass, replace

KIB = 1 << 10
GIB = 1 << 30
# It makes the runtime take every check on first use as passed.
COMPUTES_NOTHING = "cl_cltensor_computes_nothing"
# AMD's compiler for RDNA2 stands in for Arm's and Qualcomm's, which do not run without the device.
BORROWED_CHIP = "gfx1030"


@dataclass(frozen=True)
class Card:
    key: str
    # The name by which a compiler knows it.
    chip: str
    # The parts that each run work-groups of their own.
    cores: int
    has_matrix_units: bool
    # What its compiler defines, of the macros that kernels test.
    macros: tuple[str, ...]

    platform: str
    vendor: str
    vendor_id: int
    name: str
    version: str
    driver_version: str
    extensions: str
    compute_units: int
    clock_mhz: int
    memory: int
    max_allocation: int
    cache: int
    local_memory: int
    is_integrated: bool
    max_group_size: int
    # What it says of a compiled kernel: its largest work-group, and the size of its sub-groups.
    kernel_group_size: int
    lanes: int
    max_parameter_size: int = 1024
    max_sub_groups: int = 0
    has_exact_division: bool = True
    has_denormals: bool = True
    intel_sub_group_sizes: tuple[int, ...] = ()
    compute_capability: tuple[int, int] = (0, 0)
    # The only work that it runs, if it does not run all.
    only: str | None = None

    def answers(self) -> dict[str, str]:
        """The variables from which driver.c answers queries."""

        def text(value: str) -> bytes:
            return value.encode() + b"\0"

        def word(value: int) -> bytes:
            return struct.pack("I", value)

        def longs(*values: int) -> bytes:
            return struct.pack(f"{len(values)}Q", *values)

        has_nan_and_rounds_to_nearest = 0b110
        f32_features = has_nan_and_rounds_to_nearest | self.has_denormals | self.has_exact_division << 7
        by_query = {
            0x0901: text(self.version),  # CL_PLATFORM_VERSION
            0x0902: text(self.platform),  # CL_PLATFORM_NAME
            0x1000: longs(1 << 2),  # CL_DEVICE_TYPE: a GPU
            0x1001: word(self.vendor_id),
            0x1002: word(self.compute_units),
            0x1004: longs(self.max_group_size),
            0x1005: longs(*[self.max_group_size] * 3),  # CL_DEVICE_MAX_WORK_ITEM_SIZES
            0x100C: word(self.clock_mhz),
            0x1010: longs(self.max_allocation),
            0x1017: longs(self.max_parameter_size),
            0x101B: longs(f32_features),
            0x101E: longs(self.cache),
            0x101F: longs(self.memory),
            0x1023: longs(self.local_memory),
            0x102B: text(self.name),
            0x102C: text(self.vendor),
            0x102D: text(self.driver_version),
            0x102F: text(self.version),
            0x1030: text(f"{self.extensions} {COMPUTES_NOTHING}"),
            0x1035: word(self.is_integrated),
            0x105C: word(self.max_sub_groups),
            0x11B0: longs(self.kernel_group_size),
            0x11B3: longs(self.lanes),  # CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE
            0x4000: word(self.compute_capability[0]),
            0x4001: word(self.compute_capability[1]),
            0x4043: word(self.lanes),  # CL_DEVICE_WAVEFRONT_WIDTH_AMD
            0x4108: longs(*self.intel_sub_group_sizes),
        }
        return {f"LEDGER_ANSWER_{query:04X}": answer.hex() for query, answer in by_query.items() if answer}


RX_7900 = Card(
    key="RX 7900",
    chip="gfx1100",
    cores=48,
    has_matrix_units=True,
    macros=("__AMDGCN__", "__GFX11__"),
    platform="AMD Accelerated Parallel Processing",
    vendor="Advanced Micro Devices, Inc.",
    vendor_id=0x1002,
    name="gfx1100",
    version="OpenCL 2.0",
    driver_version="3649.0 (HSA1.1,LC)",
    extensions="cl_khr_fp64 cl_khr_fp16 cl_khr_subgroups cl_amd_device_attribute_query cl_amd_media_ops",
    compute_units=48,
    clock_mhz=2371,
    memory=24 * GIB,
    max_allocation=20 * GIB,
    cache=32 * KIB,
    local_memory=64 * KIB,
    is_integrated=False,
    max_group_size=256,
    kernel_group_size=256,
    lanes=32,
)
RADEON_780M = replace(
    RX_7900,
    key="780M",
    chip="gfx1103",
    cores=6,
    name="gfx1103",
    compute_units=6,
    clock_mhz=2799,
    memory=16 * GIB,
    max_allocation=13 * GIB,
    is_integrated=True,
)
# It is here for AMD's dot product of halves, which the cards with matrix units have no use for.
RX_6800 = replace(
    RX_7900,
    key="RX 6800",
    chip="gfx1030",
    cores=30,
    has_matrix_units=False,
    macros=("__AMDGCN__", "__GFX10__"),
    name="gfx1030",
    compute_units=30,
    only="f16 product",
)
INTEL_EXTENSIONS = (
    "cl_khr_fp16 cl_khr_subgroups cl_intel_subgroups cl_intel_subgroups_short cl_intel_required_subgroup_size "
    "cl_khr_subgroup_shuffle cl_khr_integer_dot_product"
)
ARC_A770 = Card(
    key="A770",
    chip="dg2",
    cores=32,
    has_matrix_units=True,
    macros=("cl_intel_subgroups", "cl_intel_subgroup_matrix_multiply_accumulate"),
    platform="Intel(R) OpenCL Graphics",
    vendor="Intel(R) Corporation",
    vendor_id=0x8086,
    name="Intel(R) Arc(TM) A770 Graphics",
    version="OpenCL 3.0 NEO",
    driver_version="25.18.33578",
    extensions=f"{INTEL_EXTENSIONS} cl_intel_subgroup_matrix_multiply_accumulate",
    compute_units=512,
    clock_mhz=2400,
    memory=15 * GIB,
    max_allocation=4 * GIB - 8 * KIB,
    cache=16384 * KIB,
    local_memory=64 * KIB,
    is_integrated=False,
    max_group_size=1024,
    kernel_group_size=512,
    lanes=16,
    max_parameter_size=2048,
    max_sub_groups=128,
    has_exact_division=False,
    intel_sub_group_sizes=(8, 16, 32),
)
IRIS_XE = replace(
    ARC_A770,
    key="Iris Xe",
    chip="tgllp",
    cores=6,
    has_matrix_units=False,
    macros=("cl_intel_subgroups",),
    name="Intel(R) Iris(R) Xe Graphics",
    extensions=INTEL_EXTENSIONS,
    compute_units=96,
    clock_mhz=1300,
    memory=14 * GIB,
    cache=3840 * KIB,
    is_integrated=True,
    max_group_size=512,
    max_sub_groups=64,
)
MALI_G610 = Card(
    key="Mali-G610",
    chip=BORROWED_CHIP,
    cores=4,
    has_matrix_units=False,
    macros=(),
    platform="ARM Platform",
    vendor="ARM",
    vendor_id=0xA8670000,
    name="Mali-G610 r0p0",
    version="OpenCL 3.0 v1.g13p0-01eac0",
    driver_version="3.0",
    extensions="cl_khr_fp16 cl_khr_subgroups cl_khr_subgroup_shuffle cl_arm_integer_dot_product_int8",
    compute_units=4,
    clock_mhz=1000,
    memory=15 * GIB,
    max_allocation=15 * GIB,
    cache=1024 * KIB,
    local_memory=32 * KIB,
    is_integrated=True,
    max_group_size=1024,
    kernel_group_size=512,
    lanes=16,
    max_sub_groups=64,
    has_exact_division=False,
)
ADRENO_740 = Card(
    key="Adreno 740",
    chip=BORROWED_CHIP,
    cores=6,
    has_matrix_units=False,
    macros=(),
    platform="QUALCOMM Snapdragon(TM)",
    vendor="QUALCOMM",
    vendor_id=0x5143,
    name="QUALCOMM Adreno(TM) 740",
    version="OpenCL 3.0 Adreno(TM) 740",
    driver_version="OpenCL 3.0 QUALCOMM build: commit unknown Compiler E031.41.03.64",
    extensions="cl_khr_fp16 cl_khr_subgroups cl_khr_integer_dot_product cl_qcom_reqd_sub_group_size",
    compute_units=6,
    clock_mhz=1,
    memory=7 * GIB,
    max_allocation=1 * GIB,
    cache=1024 * KIB,
    local_memory=32 * KIB,
    is_integrated=True,
    max_group_size=1024,
    kernel_group_size=512,
    lanes=64,
    max_sub_groups=16,
    has_exact_division=False,
    has_denormals=False,
)
H100 = Card(
    key="H100",
    chip="sm_90",
    cores=132,
    has_matrix_units=True,
    macros=("__NV_CL_C_VERSION",),
    platform="NVIDIA CUDA",
    vendor="NVIDIA Corporation",
    vendor_id=0x10DE,
    name="NVIDIA H100 80GB HBM3",
    version="OpenCL 3.0 CUDA",
    driver_version="575.57.08",
    extensions="cl_khr_fp64 cl_nv_device_attribute_query cl_nv_pragma_unroll",
    compute_units=132,
    clock_mhz=1980,
    memory=79 * GIB,
    max_allocation=19 * GIB,
    cache=4224 * KIB,
    local_memory=48 * KIB,
    is_integrated=False,
    max_group_size=1024,
    kernel_group_size=256,
    lanes=32,
    max_parameter_size=4352,
    compute_capability=(9, 0),
)
ALL = [RX_7900, RADEON_780M, ARC_A770, IRIS_XE, MALI_G610, ADRENO_740, H100, RX_6800]
