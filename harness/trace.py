"""What ran inside a worker. Hooks and the aiter stand-in write here; the runner collects it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Literal

from harness.findings import Code, Finding, Place

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Compiled:
    """One kernel as built for the submission's own GPU."""

    target: str
    """`gfx950`, `sm_90` and so on."""
    code_hash: str
    """Of the assembly, paths and line information aside."""
    assembly: str
    registers: int
    spills: int
    shared_bytes: int
    occupancy: int | None = None
    """Waves per SIMD on AMD, blocks per SM on NVIDIA."""
    fp4_matrix: bool = False
    inlines_stand_in: bool = False
    """It inlines a helper of the aiter stand-in, so the board's figures will differ."""
    threads: int | None = None
    """In a block, where the code fixes that."""
    symbol: str = ""
    """The kernel's label, where `assembly` holds other kernels too."""
    scalar_ir: str = ""
    """The part of Triton's IR that gives the bounds of the loops."""
    files: tuple[str, ...] = ()
    """The whole PTX module and the cubin that the compiler wrote, as paths on this machine."""


@dataclass(frozen=True)
class TensorType:
    dtype: str
    shape: tuple[int, ...]

    @classmethod
    def of(cls, tensor: "Tensor") -> "TensorType":
        return cls(str(tensor.dtype).removeprefix("torch."), tuple(map(int, tensor.shape)))

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


Argument = TensorType | bool | int | float | str
"""Text stands for any other kind of value."""


@dataclass(frozen=True)
class Launch:
    kind: Literal["triton", "hip", "cuda", "aiter"]
    name: str
    arguments: dict[str, Argument] = field(default_factory=dict)
    """Run-time scalars by value, tensors by dtype and shape. Never an address."""
    grid: tuple[int, ...] | None = None
    compiled: Compiled | None = None
    constants: dict[str, str] = field(default_factory=dict)
    """Constexprs and compile options. They matter only through the code that they lead to."""
    tensor_bytes: int = 0
    """The size of a Triton launch's tensors, as a measure of the interpreter's work."""
    block: tuple[int, ...] | None = None
    """Its threads along each axis, where the launch and not the code sets them."""
    dynamic_shared: int = 0
    """The part of `compiled.shared_bytes` that the launch asks for."""
    cluster: tuple[int, ...] | None = None
    is_cooperative: bool = False


class Order(StrEnum):
    """How an engine runs the programs, or the blocks and threads, of a launch."""

    FORWARD = "forward"
    LATE = "late"
    """Forward, with each write visible as late as its ordering allows."""
    REVERSED = "reversed"
    INTERLEAVED = "interleaved"
    """Shuffled, and taking turns at each atomic and at loads of what they write."""
    OVERTAKING = "overtaking"
    """Each stops once it has its ticket, and the last to take one goes on first."""
    IN_STEP = "in-step"
    """Resident threads keep pace with each other, which is the luck that a GPU usually has."""


OWN_TIMING = "the file's own timing"
"""The name of a search that a file makes by itself, beside those of Triton's autotuner."""


@dataclass(frozen=True)
class Alternative:
    """One way in which the board's GPU may run a call."""

    order: Order = Order.FORWARD
    configs: dict[str, str] = field(default_factory=dict)
    """The config that wins each autotuning search."""
    leftovers: bool = False
    """Uninitialised integers hold what the call before left in them."""
    held_back: frozenset[Place] = frozenset()
    """A thread that comes to one of these lines lets all others go first."""
    is_late: bool = False
    """The thread engine shows writes as in the order `LATE`, whatever its order."""


@dataclass(frozen=True)
class Suspect:
    """Two accesses in no fixed order. `finding` holds if another order gives a wrong result."""

    finding: Finding
    lines: str
    """The same for all pairs from the same two lines."""
    atomic: bool
    """Both are atomic, as in most kernels that take tickets or locks."""
    can_keep_pace: bool = False
    """They are by two threads, which the thread engine can run in step."""


@dataclass(frozen=True)
class Stored:
    """Memory in which each element is either unset, or as the whole launch would have left it."""

    address: int
    bytes: int
    checksum: int


@dataclass(frozen=True)
class Sample:
    """A launch of which only some blocks ran."""

    launches: int
    """How many the call had made, this one included."""
    stored: list[Stored]


@dataclass
class Trace:
    launches: list[Launch] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    skipped: bool = False
    """A launch was recorded but not run, so its output holds nothing."""
    emulated: bool = False
    """Something else did a kernel's work, so the call's time would mean nothing."""
    emulated_s: float = 0
    """The CPU time that the engines have spent."""
    sample: Sample | None = None
    defined_kernels: bool = False
    """A Triton kernel was defined, launched or not."""
    used_tf32: bool = False
    """A CPU rounded the factors of a torch operator to TF32, as the GPU would."""
    summed_in_own_order: bool = False
    """A CPU did a product of torch's, so the result's last bits may not be the GPU's."""
    unset_integers: bool = False
    """An integer tensor was made and not initialised."""
    suspects: list[Suspect] = field(default_factory=list)
    refusals: list[Finding] = field(default_factory=list)
    """What the GPU refused with an error code. Each counts only if the call goes wrong."""
    untried_configs: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """For each autotuned kernel and each of its searches, the other configs that could win."""
    ran_trials: bool = False
    """A search ran other configs on the call's tensors, which later calls will not do."""

    @property
    def seed(self) -> int:
        """For the running launch's shuffle. Two that were shuffled alike could hide a fault."""
        return len(self.launches)


@dataclass
class HookSettings:
    """How hooks treat a launch. The runner sets it."""

    device: Literal["cpu", "cuda"] = "cpu"
    gpu: str = "MI355X"
    """The GPU to compile for, by the leaderboard's name."""
    execute: bool = True
    """False under `kettle check`: record and compile each launch, but do not run it."""
    observe: bool = True
    """False while timing: no recording, compiling, poisoning or bounds checks."""
    alternative: Alternative = field(default_factory=Alternative)
    needs_exact_bits: bool = False
    """Plain Triton runs on the thread engine too, which has the tensor cores' own rounding."""
    only_samples: bool = False
    """The result cannot be judged, so a long launch is worth no more than a sample."""


mode = HookSettings()
current = Trace()
job_state: dict[str, dict[str, int]] = {}
"""Stands for what a job on the board keeps on disk from stage to stage, such as builds."""
reused_s: list[float] = []
"""For each launch of this call whose outcome was known, the time that it once took."""
listeners: list[Callable[[Finding], None]] = []
"""Each is told of a finding at once, since the process may not live to reply."""


def describe_tensor(tensor: "Tensor") -> str:
    return str(TensorType.of(tensor))


def report(*findings: Finding) -> None:
    """Keep findings, even if the submission catches the error that follows them."""
    for finding in findings:
        if finding not in current.findings:
            current.findings.append(finding)
            for listener in listeners:
                listener(finding)


def withdraw(code: Code) -> list[Finding]:
    """Take back the findings of one kind, to report something more exact in their place."""
    taken = [found for found in current.findings if found.code == code.name]
    current.findings = [found for found in current.findings if found not in taken]
    return taken


def collect() -> Trace:
    """Hand over all that was seen since the last call."""
    global current
    seen, current = current, Trace()
    return seen
