"""Every size at which a pass changes its method, and a value that small programs reach.

`python -m tests.fuzz.thresholds` prints them with their present values. A test fails if the compiler gains a
constant that is in neither table.
"""

import contextlib
import importlib
import random
import sys
from unittest import mock

import tracejit

THRESHOLDS = {
    # Module: what changes, and the shrunk values.
    "primitives.fused.attention": (
        "attention in tiles",
        {"_MIN_LENGTH": 2, "_MIN_SCORES": 4, "_SHORT_LENGTH": 8},
    ),
    "primitives.fused.attention_tiles": (
        "several tiles",
        {
            "_QUERY_BYTES": 32,
            "_KEYS": 8,
            "_DYNAMIC_KEYS": 8,
            "_BACKWARD_TASKS": 64,
            "_MOST_PARTS": 3,
            "_LEAST_COLUMNS": 1,
        },
    ),
    "primitives.higher_order.control": ("steps in vector lanes; sums added to in place", {"SMALL_ARRAY": 3}),
    "primitives.fused.convolution": ("the reference works in blocks", {"_REFERENCE_ELEMENTS": 500}),
    "primitives.products": (
        "an eager product is summed in blocks",
        {"_BLOCK": 4, "_FEWEST_TILED": 8, "_PARTIAL_ELEMENTS": 64},
    ),
    "primitives.summation": ("sums in blocks, or in a wider dtype", {"SUM_CHAIN": 4}),
    "primitives.windows": ("a long window's transpose is nested", {"_MAX_TERMS": 2}),
    "transforms.autodiff.accumulation": (
        "how often a loop's sum is flushed",
        {"_INDEXED_CHAIN": 4, "_FLUSHED_PER_STEP": 2},
    ),
    "transforms.batching": ("a batched loop runs one element at a time", {"_CARRY_SHARE": 1}),
    "transforms.optimize.conditional_updates": (
        "a choice becomes an update",
        {"_LONGEST_CHAIN": 3, "_UPDATED_SHARE": 1},
    ),
    "transforms.optimize.subroutines": (
        "a repeated body stays a call",
        {"LEAST_CALLS": 1, "LEAST_LENGTH": 1, "_LEAST_PRODUCT": 0},
    ),
    "transforms.optimize.outlining": ("unrolled layers become calls", {"_LEAST_RUN": 2, "_PERIODS_TRIED": 2}),
    "transforms.autodiff.cotangents": ("updates are joined", {"_SEPARATE_UPDATES": 1}),
    "transforms.optimize.half_planes": (
        "a mask is recognized as causal",
        {"_MAX_DEPTH": 4, "_MAX_OFFSET": 1},
    ),
    "transforms.autodiff.reversal": (
        "what a reversed while keeps on its tape, and for how many steps",
        {
            "_MIN_BLOCK": 1,
            "_MAX_BLOCK": 2,
            "_TAPE_BYTES": 8,
            "_TAPED_STATE_SHARE": 1,
            "_TAPED_STATE_BYTES": -(1 << 20),
        },
    ),
    "transforms.autodiff.transpose": ("cotangents are stacked or summed", {"_STACKED_COTANGENT_ELEMENTS": 8}),
    "transforms.autodiff.first_order": (
        "cotangents are padded or added in place",
        {"_SLICED_SIZE": 2, "_SLICED_SHARE": 1},
    ),
    "kernels.buffers": (
        "locals or the arena; the order of placement",
        {"TINY_BYTES": 8, "_PLACED_BY_SIZE": 2},
    ),
    "kernels.costs": ("unrolling; recomputation", {"SHORT_AXIS": 2, "CHEAP": 4}),
    "kernels.fusion.groups": ("a kernel is full", {"MAX_OPERATIONS": 8, "MAX_STORES": 2}),
    "kernels.fusion.heuristics": (
        "a value is stored and not inlined; a reduction accumulates, or gets a kernel of its own",
        {
            "_MAX_REDUCTIONS": 2,
            "_MAX_COPIES": 2,
            "SMALL": 16,
            "MIN_ACCUMULATED_ROWS": 3,
            "_SHORT_ROW": 8,
            "_MANY_ROWS": 2,
            "_MAX_INLINE_PARTS": 2,
            "_LARGE_MASK": 4,
            "_SOON": 1,
            "_UNCACHED_BYTES": 8,
            "_COPIED_UNDER_WINDOWS": 8,
            "_MAX_INDEX_DEPTH": 2,
        },
    ),
    "kernels.fusion.driver": (
        "siblings fuse; a table is filled in part",
        {"_SIBLING_WINDOW": 2, "_FILLED_SHARE": 0},
    ),
    "kernels.fusion.control": ("threads share a loop's steps", {"_TASK_BYTES": 256}),
    "kernels.fusion.inlining": ("an index is stored", {"_MAX_PEEK_DEPTH": 2}),
    "kernels.prepare.transposed_operands": (
        "a matrix is transposed ahead of a loop",
        {"_ENOUGH_STEPS": 2, "_SHORT_ROW": 8},
    ),
    "lower_mlir.emitters.loop_nests": (
        "a row's values are cached; the levels of a dynamic sum",
        {"_ROW_CACHE_BYTES": 256, "_LONGEST_SUM": 256},
    ),
    "kernels.lowering": ("a matmul is tiled", {"_TILED_SIDE": 2, "_TILED_CONTRACTION": 1, "_TILED_WORK": 8}),
    "kernels.loops.nests": (
        "the width of vectors; transposing copies",
        {
            "LONG_AXIS": 5,
            "_MAX_TRANSPOSED": 1,
            "_LIGHT_LOOP": 3,
            "_HUGE_LOOP": 60,
            "_INTERLEAVED_POINTS": 16,
            "_HEAVY_LOOP": 8,
        },
    ),
    "kernels.loops.normalize": (
        "unrolling and peeling",
        {"_UNROLLED_NODES": 40, "_MAX_PIECES": 3, "_WINDOW": 4},
    ),
    "lower_mlir.cpu.pipeline": ("a call releases the GIL", {"_BRIEF_WORK": 10}),
    "kernels.prepare.recomputation": (
        "activations are computed again",
        {"_LARGE_BYTES": 8, "_FAR_BYTES": 64, "_MAX_COST": 30},
    ),
    "kernels.prepare.scatters": (
        "a scatter is widened, or goes through a table",
        {"_WIDENED_SHARE": 1, "_WIDE_WINDOW": 2, "_SMALL_ARRAY": 40},
    ),
    "lower_mlir.cpu.entry_point": ("launches are a table", {"_LISTED_LAUNCHES": 2}),
    "lower_mlir.cpu.launcher": (
        "kernels are inlined, called or shared among threads",
        {
            "_INLINE_WORK": 20,
            "_INLINE_BUDGET": 100,
            "LOOP_TASKS": 3,
            "_MAX_TASKS": 1000,
            "_BLOCK_LAUNCHES": 2,
            "PARALLEL_IN_LOOP": 40,
            "_LONG_LOOP": 2,
        },
    ),
    "lower_mlir.cpu.partial_tables": (
        "copies of a table",
        {"_LEAST_UPDATES": 4, "_UPDATES_PER_ELEMENT": 1, "_MOST_COPIES": 4, "_WIDE_WINDOW": 3},
    ),
    "lower_mlir.cpu.scheduling.short_rows": (
        "rows side by side",
        {"_LONGEST_ROW_BYTES": 200, "_LEAST_ROWS": 2},
    ),
    "numpy.linalg.implementations.lanes": (
        "a matrix in each lane",
        {
            "LARGEST": 12,
            "LARGEST_UNROLLED": 1,
            "_LARGEST_TRIANGULAR": 9,
            "_FEWEST_MATRICES": 2,
            "_ROWS_PER_MATRIX": 16,
            "_LARGEST_REFACTORED": 9,
        },
    ),
    "lower_mlir.cpu.linalg.kernel": (
        "tasks, and how matrices reach the lanes",
        {"_TASKS": 2, "_SQUARE_SIDE": 2, "_PADDED_ROW": 3},
    ),
    "lower_mlir.cpu.linalg.factorizations": ("updates in blocks", {"_BLOCK": 2}),
    "kernels.loops.masks": ("a mask bounds a loop", {"_LEAST_LENGTH": 2, "_MOST_CANDIDATES": 3}),
    "transforms.optimize.algebra": ("a table of indices is checked whole", {"_LOOKUPS": 1}),
    "lower_mlir.cpu.fft.kernel": (
        "several transforms to a task, and panels",
        {"_TASKS": 2, "_DIRECT_BYTES": 64, "_ALIASING_BYTES": 4, "_PANEL_BYTES": 96},
    ),
    "lower_mlir.cpu.vectorized_loop": (
        "a loop's vector width, and its tasks",
        {"LANE_TASKS": 2, "_DOUBLED_NODES": 20},
    ),
    "lower_mlir.cpu.module": (
        "machine code is made in several modules",
        {"_BATCH_CHARACTERS": 2000, "_MOST_BATCHES": 1},
    ),
    "lower_mlir.cpu.matmul.packing": (
        "strips are packed in groups",
        {"_FAR_BYTES": 16, "_GROUPED_CONTRACTION": 2},
    ),
    "lower_mlir.cpu.matmul.plans": (
        "an operand is copied before a matmul",
        {"_STAGE_CYCLES": 0, "_SYMMETRIC_SIDE": 2, "_SYMMETRIC_CONTRACTION": 2, "_REPACKINGS": 0},
    ),
    "lower_mlir.cpu.scheduling.tasks": (
        "a kernel is divided into tasks",
        {
            "PARALLEL_WORK": 20,
            "_UPDATE_LANES": 4,
            "_VECTOR_UPDATES": 2,
            "_TASK_WORK": 5,
            "_DYNAMIC_TASK_WORK": 10,
            "_TASKS": 5,
            "_ACCUMULATED_ROWS": 3,
            "_MOST_ACCUMULATED_ROWS": 5,
            "_LEAST_ACCUMULATED_ROWS": 2,
            "_ACCUMULATOR_ELEMENTS": 256,
        },
    ),
    "lower_mlir.cpu.kernel_stages": (
        "operands are copied; threads share a scatter; sums stay in registers",
        {"_COPIED_READS": 2, "_SHARED_WINDOW": 2, "_SUMS_IN_REGISTERS": 2},
    ),
    "lower_mlir.cpu.matmul.tiling": (
        "a matmul has several blocks and parts",
        {
            "_BLOCK_ROW_BYTES": 16,
            "_MAX_CONTRACTION": 16,
            "_STRIP_BYTES": 2048,
            "_DISTANT_BYTES": 64,
            "_PITCH_BYTES": 256,
            "_SMALL_RESULT": 200,
            "_MAX_PARTS": 4,
            "_MAX_BLOCK_SIDE": 40,
            "_MAX_SUMMED_ROWS": 24,
            "_OWN_ROWS": 4,
            "_BLOCK_SHARE": 4096,
            "_LONG_CONTRACTION": 8,
            "_MANY_BLOCK_ROWS": 8,
        },
    ),
    "gpu_nvptx.codegen.attention": ("a result is divided among blocks", {"_SUM_BYTES": 64}),
    "gpu_nvptx.codegen.division": (
        "reductions, products, running sums and scatters take several passes",
        {
            "_RUN": 4,
            "_ROW_RUN": 8,
            "_MIN_PARTS": 2,
            "_SERIAL_UPDATES": 2,
            "_MIN_TERMS": 4,
            "_LONG_CONTRACTION": 16,
            "_MAX_TERMS": 32,
            "_TABLE_PLACES": 8,
            "_TABLE_PARTS": 3,
        },
    ),
    "gpu_nvptx.codegen.thread_groups": ("a thread takes several elements", {"_THREAD_WORK": 32}),
    "gpu_nvptx.codegen.matmul_tiles": ("large tiles", {"_LARGE_TILES": 1}),
    "gpu_nvptx.codegen.matmul": ("a thin matmul is a reduction", {"THIN": 1}),
    "gpu_nvptx.codegen.schedules": (
        "a row has a thread, a warp or a block",
        {"_LONG_ROW": 16, "_SHORT_ROW": 3, "_MANY_ROWS": 4, "_MANY_ELEMENTS": 8, "_REPEATS": 3},
    ),
    "gpu_nvptx.codegen.control_flow": (
        "a loop runs in one thread or one block, and its steps in several rounds",
        {
            "_SMALL_KERNEL": 2,
            "_BLOCK_POINTS": 64,
            "_BLOCK_THREADS": 64,
            "_LOOP_THREADS": 32,
            "_SCRATCH_BYTES": 64,
        },
    ),
    "gpu_nvptx.codegen.rows.column_sums": (
        "column sums join the kernel of the rows",
        {"_LEAST_MERGED": 1, "_FEWEST_ROWS": 2, "_MOST_ROWS": 2},
    ),
    "gpu_nvptx.codegen.rows.held": ("a row stays in registers", {"_HELD_ELEMENTS": 2}),
    "gpu_nvptx.codegen.sorting.passes": ("a row is sorted in chunks", {"_ITEMS": 1, "_COUNTS_IN_FLIGHT": 2}),
    "gpu_nvptx.driver.unrolling": ("a loop is several graphs", {"GRAPH_LAUNCHES": 4}),
    "runtime.buffers": ("a result lends its memory", {"POOLED_BYTES": 64}),
    "runtime.native.executable": ("results share a block", {"_SHARING_BYTES": 16}),
    "lax.sliding": ("windows are searched an axis at a time", {"_JOINT_WINDOW": 2}),
    "lax.windows": ("a window is reduced by a loop", {"_UNROLLED_WINDOW": 2}),
    "numpy.blocks": ("eager work in blocks", {"HUGE": 2000, "BLOCK": 500}),
    "numpy.fft.butterflies": ("a transform is divided", {"_MOST_POINTS": 32, "_FEWEST_DIVIDED": 16}),
    "numpy.fft.mixed_radix": (
        "the radices; Bluestein's method",
        {"_PREFERRED_RADIX": 4, "_LARGEST_RADIX": 16},
    ),
    "numpy.fft.operation": (
        "butterflies, matrix multiplications or SciPy",
        {"_SMALL_TRANSFORM": 8, "_MATMUL_LENGTH": 6, "_MATMUL_SIZE": 20, "_MATMUL_RADIX": 8},
    ),
    "numpy.indexing.reading": ("indices are joined in groups", {"_JOINED": 2}),
    "numpy.linalg.implementations.inline": ("unrolled or LAPACK", {"LARGEST": 2, "LARGEST_COMPLEX": 1}),
    "numpy.statistics.histograms": (
        "equal bins are computed",
        {"_SEARCHED_BINS": 1, "_SEARCHED_ELEMENTS": 1},
    ),
    "numpy.sorting.sets": ("comparing or sorting", {"_MOST_COMPARED": 2, "_MOST_KEYS": 1}),
    "numpy.signals.convolution": ("unrolled taps", {"_UNROLLED_TAPS": 2}),
    "numpy.sort_primitives.algorithms": (
        "a network, ranks or a radix sort; payloads move or are gathered; selection in blocks",
        {
            "_LONGEST_NETWORK": 2,
            "_LONGEST_RANKED": 8,
            "_WIDEST_DIGIT": 5,
            "_MOST_MOVED": 2,
            "_MOST_SELECTED": 3,
            "_LEAST_BLOCK": 2,
        },
    ),
    "numpy.indexing.update_values": (
        "repeated indices meet in a table of the whole array",
        {"_MOST_PAIRED": 2},
    ),
    "sparse.combining": ("a product's pattern is planned", {"_PLANNED_TERMS": 1, "_MIN_CHUNK": 4}),
    "sparse.grouping": ("stored by diagonals", {"_MAX_DIAGONALS": 3}),
    "sparse.kernels": ("rows in blocks and strides", {"_MIN_BLOCK": 4, "_MAX_STRIDE": 2}),
    "sparse.primitives": (
        "the reference works in blocks",
        {"_REFERENCE_BLOCK": 3, "_REFERENCE_ELEMENTS": 16},
    ),
}

FIXED = {
    "codes": "END ZERO MASKED DENSE CLEAN GIVEN _FIRST_SITE OUTSIDE NO_FAILURE _BIAS _MASK _ASSEMBLY "
    "_OBJECT _LESS_OPTIMIZED _POSITION_INDEPENDENT _SMALL_CODE _RETURN_STATUS SUBROUTINE _HEADER _FLOAT32 "
    "_ROW _SEPARATE_LANES "
    "_FLOAT64 _TF32 _DEFAULT_ALGORITHM _RIGHT _LOWER _FULL_PRECISION_REDUCTIONS",
    "facts of the hardware": "WARP BLOCK SHARED_BYTES _MAX_BLOCKS _THREADS MAX_WIDTH MIN_LANES "
    "OLDEST_CAPABILITY OLDEST_DRIVER _SECTOR_BYTES ACCESS_BYTES CACHE_LINE _GLOBAL _SHARED AMPERE "
    "FRAGMENT_ROWS FRAGMENT_BYTES _BANKS_BYTES _MAX_BLOCK _BLOCK_REGISTERS",
    "shapes of tiles": "SMALL_SIDE _LARGE_SIDE GROUP_THREADS _GROUP_ROWS _TILE_ROW_BYTES _SLAB_ROW_BYTES "
    "_EPILOGUE_ROWS _TILE_ROWS _TILE_COLUMNS _SQUARE_BYTES _GROUP_BYTES _STREAMED_CONTRACTION "
    "_WINDOW_ROW_BYTES _MAX_TILE_ROWS _MAX_TILE_VECTORS _LEAST_SHARED_TILES _MAX_DOT_SIDE "
    "_SMALL_RESULT_PARTS _LONGEST_ROW_BYTES _EPILOGUE_PADDING _ASYNC_STAGES _WANTED_GROUPS _WANTED_SUMS "
    "_HELD_WORDS _SORT_THREADS _SORT_BLOCKS DIGIT_BITS",
    "met only with NVIDIA's libraries": "_LEAST_WORK _LEAST_SIDE _HIDES_EPILOGUE _MOST_TERMS",
    "weights of costs, and prefetches": "_ACCESS_COST _HORIZONTAL_COST _AHEAD_BYTES _STEPS_AHEAD "
    "_PREFETCHED_LINES _MAX_PREFETCHED_ROW _FMA_LATENCY _FMA_PORTS _LEVEL_WORK _TRANSPOSES_WORK "
    "_TRANSPOSE_WORK HOST_CALL_WORK _HAND_OFF_WORK _SPECTRUM_WORK _WHILE_STEPS TASKS_PER_THREAD _WORK_UNIT",
    "facts of arithmetic": "_EXACT_BOUND _SAFE_EXPONENT _UNDERFLOW _MAX_SWEEPS _ERF_IS_FLAT _STACK_DEPTH "
    "_WHILE_LEVELS",
    "sizes of caches and pools": "_CACHED_REWRITES _CACHED_EQUATIONS _MODULES_PER_CONTEXT _MAX_THREADS "
    "_POLL_WORK SMALLEST_STEP LARGEST_STEP STAGING_BYTES STAGED_UPLOAD_BYTES DROPPED_LIMIT WAITING_BLOCKS "
    "WAITING_SHARE _NATIVE_ENTRIES _KEPT_PLANS _BLAS_WORKSPACE_BYTES",
    "how far a stability rule looks, which decides what a program means": "_MAX_VIEWS _MAX_FACTORS",
    "ratios in cost models": "_ANCESTOR_BITS _FREE_VECTOR_COST _MAX_RECOMPUTATIONS _OUTER_COST _MAX_SPLITS "
    "_NEGLIGIBLE_SHARE _OUTER_GROWTH _SHUFFLED_STRIDE _SMALL_READ_SHARE _BLOCK_WORK _BLOCK_KERNELS "
    "_HELD_WORK",
    "how text is printed": "_INLINE_CHARACTERS _REPR_DEPTH",
    "how far a search goes, which can only lose an optimization": "_BOUNDS_DEPTH _MAX_CHAIN "
    "_MAX_SCORE_CHAIN _MERGE_WINDOW",
    "met only on several ranks": "COMBINED_BYTES _MAX_WAITING",
}
"""The compiler's other integer constants, by the reason that they stay as they are."""


def _entries():
    for module, (_, values) in THRESHOLDS.items():
        for name, value in values.items():
            yield importlib.import_module(f"tracejit.{module}"), name, value


def _holders(module, name):
    """The module, and those that imported the name from it."""
    if name.startswith("_"):
        return [module]
    loaded = [x for key, x in sys.modules.items() if key.startswith("tracejit.")]
    return [x for x in loaded if vars(x).get(name) is vars(module)[name]]


@contextlib.contextmanager
def shrunk(seed=0):
    """An even seed shrinks every threshold. An odd one shrinks half, since some paths exclude others."""
    rng = random.Random(seed)
    chosen = [entry for entry in _entries() if seed % 2 == 0 or rng.random() < 0.5]
    with contextlib.ExitStack() as stack:
        for module, name, value in chosen:
            for holder in _holders(module, name):
                stack.enter_context(mock.patch.object(holder, name, value))
        stack.callback(tracejit.clear_caches)
        tracejit.clear_caches()
        yield


if __name__ == "__main__":
    for module, (change, values) in THRESHOLDS.items():
        present = vars(importlib.import_module(f"tracejit.{module}"))
        print(f"{module}: {change}", *(f"{name} = {present[name]:,}" for name in values), sep="\n    ")
