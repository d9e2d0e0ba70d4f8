"""The `gpu.module` under construction, which holds each kernel once."""

from __future__ import annotations

from tracejit.gpu_nvptx.codegen.builder import GpuBuilder
from tracejit.lower_mlir.builder.locations import Locations
from tracejit.lower_mlir.builder.memory import Tables, table_definitions


class GpuModule:
    def __init__(self, capability: int) -> None:
        self.capability, self.locations = capability, Locations()
        self.kernels: dict[tuple[str, int], str] = {}
        """The name of each kernel, by its body and its threads. Equal kernels compile once."""
        self.tables: Tables = {}

    def add(self, code: GpuBuilder, threads: int) -> str:
        name = self.kernels.setdefault((code.text(), threads), f"kernel{len(self.kernels)}")
        self.locations.add(name, code.sources)
        return name

    def text(self) -> str:
        sizes = {int(part.split()[0]) for body, _ in self.kernels for part in body.split("@shared")[1:]}
        parts = table_definitions(self.tables, space=1)
        parts += [
            f"llvm.mlir.global internal @shared{size}() {{addr_space = 3 : i32, alignment = 16 : i64}} "
            f": !llvm.array<{size} x i8>"
            for size in sorted(sizes)
        ]
        # Without `minctasm`, ptxas spills registers to fit more blocks on a multiprocessor.
        parts += [
            f"gpu.func @{name}(%table: !llvm.ptr<1>) kernel "
            f"attributes {{known_block_size = array<i32: {threads}, 1, 1>, nvvm.minctasm = 1 : i32}} "
            f"{{\n{self.locations.resolve(name, body)}\ngpu.return\n}}"
            for (body, threads), name in self.kernels.items()
        ]
        opening = ["module attributes {gpu.container_module} {", "gpu.module @kernels {"]
        return "\n".join([*self.locations.aliases(self.kernels.values()), *opening, *parts, "}", "}", ""])
