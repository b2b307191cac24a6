"""What running a submission can find."""

from harness.findings import Code, Severity
from harness.problems.judgement import LIKELY_CAUSE as LIKELY_CAUSE
from harness.problems.judgement import MISMATCH as MISMATCH
from harness.problems.judgement import WRONG_FORM as WRONG_FORM

EXCEPTION = Code(
    "exception",
    Severity.ERROR,
    "The submission raised, exited, or has no `custom_kernel`.",
    "Fix the line that the message names.",
)
CAUGHT_ERROR = Code(
    "caught-error",
    Severity.WARNING,
    "The submission caught an error and went on, so what ran may be a fallback.",
    "Fix the cause and remove the `try`. The list of kernels shows what really ran.",
)
FAILED_BUILD = Code(
    "failed-build",
    Severity.WARNING,
    "CUDA or HIP source does not compile, and the file goes on without it, as it would on the "
    "board. The verdict and any time are its fallback's.",
    "Fix the line that the message names, and remove the fallback.",
)
MISSING_MODULE = Code(
    "missing-module",
    Severity.UNCHECKED,
    "The submission imports a module that the board has and this machine lacks.",
    "Install it.",
)
MISSING_PATH = Code(
    "missing-path",
    Severity.UNCHECKED,
    "The submission opens a file or runs a program of the board's runner, which is not here.",
    "Do without it. aiter's tuned rows can be set through its environment flags.",
)
NOT_UPLOADED = Code(
    "not-uploaded",
    Severity.ERROR,
    "The submission imports a module, or reads a file, that the board does not have.",
    "Only the one file is uploaded. Put what it needs into that, or let a template `embed` it.",
)
MAYBE_ON_BOARD = Code(
    "maybe-on-board",
    Severity.UNCHECKED,
    "The submission used a module or a file of this machine's, and may differ on the board.",
    "Do without it, or move the file away and evaluate again.",
)
IMPORTS_HARNESS = Code(
    "imports-harness",
    Severity.ERROR,
    "The submission imports Kettle's own package, which the board does not have.",
    "Put the code that it needs into the file.",
)
OUT_OF_MEMORY = Code(
    "out-of-memory",
    Severity.UNCHECKED,
    "The case needs more memory than this machine has free.",
    "Free some, or pass a smaller `--case`.",
)
MACHINE_TROUBLE = Code(
    "machine-trouble",
    Severity.UNCHECKED,
    "A disk of this machine is full, or something else killed a worker.",
    "Free some disk or memory, and run it again. TMPDIR and KETTLE_CACHE_DIR choose the folders.",
)
TOO_LARGE = Code(
    "too-large",
    Severity.UNCHECKED,
    "A CPU would need minutes for the case's reference, one block or the autotune configs.",
    "Use `--mode test`, a smaller `--case`, or a GPU.",
)
CANNOT_SETTLE = Code(
    "cannot-settle",
    Severity.UNCHECKED,
    "The output is right but for rounding, on a board that wants the very bits that cuBLAS gives.",
    "Evaluate it on the board's GPU, or spend a test run on it. For the H100 a CPU settles the "
    "listed shapes, if the product is the file's own kernel.",
)
LATE_CALLS = Code(
    "late-calls",
    Severity.UNCHECKED,
    "The submission's state keeps changing, and its calls are too slow here to judge 100 of them.",
    "Add a small `--case`, or use a GPU.",
)
NOT_AS_CAPTURED = Code(
    "not-as-captured",
    Severity.UNCHECKED,
    "The board replays the second call as a graph, but later calls launch other work.",
    "Keep counters on the GPU, and make every call launch the same kernels with the same numbers.",
)
REUSED_OUTPUT = Code(
    "reused-output",
    Severity.ERROR,
    "The board checks a batch of outputs after all its calls, and a later call overwrites one.",
    "Return a new tensor from every call, or the buffer that the board passes in.",
)
CHANGED_INPUTS = Code(
    "changed-inputs",
    Severity.WARNING,
    "The submission wrote into its inputs. The board's benchmark passes them again as they are.",
    "Write into a tensor of your own.",
)
ALTERS_REFERENCE = Code(
    "alters-reference",
    Severity.ALTERS_REFERENCE,
    "The output matches only because the submission changed the state that the reference runs in.",
    "Drop the setting that changes the numerics, such as a MoE split of 2 or `allow_tf32`.",
)
BREAKS_REFERENCE = Code(
    "breaks-reference",
    Severity.ERROR,
    "The submission leaves a state in which the board's reference raises or gives another result.",
    "Put the flags and caches of torch and aiter, and the inputs, back as they were.",
)
BREAKPOINT = Code(
    "breakpoint",
    Severity.ERROR,
    "The submission reaches a `breakpoint()`. On a terminal Kettle stops there; the board fails.",
    "Remove it before you upload.",
)
NOT_SAVED = Code(
    "not-saved",
    Severity.NOTE,
    "`--save` left out the tensors of a case.",
    "The message has the cause. A wrong case is saved whatever its size.",
)
STOPPED_EARLY = Code(
    "stopped-early",
    Severity.NOTE,
    "A case failed, and the cases after it were not run.",
    "Leave out `--fail-fast` and any `breakpoint()`. A CPU also stops before a large case, which"
    " `--case` runs alone.",
)
CRASH = Code(
    "crash",
    Severity.ERROR,
    "The submission ended its process, or raised while it was being timed.",
    "Read what it printed. A segmentation or GPU fault is usually an access outside a tensor.",
)
TIMEOUT = Code(
    "timeout",
    Severity.ERROR,
    "A stage took longer than the board allows, or one call longer than `--timeout`.",
    "Look for a loop that never ends. A CPU's work for the GPU is not counted.",
)
SLOW_COMPILING = Code(
    "slow-compiling",
    Severity.UNCHECKED,
    "With Triton's compiling at this machine's speed, a stage takes longer than the board allows.",
    "Autotune over fewer configs, or pin the winners. The board's compile times may differ.",
)
CANNOT_RUN = Code(
    "cannot-run",
    Severity.UNCHECKED,
    "The problem's own inputs or reference, or a worker, cannot run on this machine.",
    "The message has the cause.",
)
AFTER_SKIPPED_LAUNCH = Code(
    "after-skipped-launch",
    Severity.UNCHECKED,
    "The submission raised after a launch that was not run, perhaps for want of its result.",
    "Run `kettle eval`, which runs the launches.",
)
TOO_LARGE_TO_INTERPRET = Code(
    "too-large-to-interpret",
    Severity.UNCHECKED,
    "Triton's interpreter would need hours for this case.",
    "Pass the `--case` that the message gives, or use a GPU.",
)
PARTLY_CHECKED = Code(
    "partly-checked",
    Severity.NOTE,
    "A part is unchecked, yet the call gave an output, perhaps from a fallback.",
    "See the `unchecked` finding beside it. A fallback's result says nothing about that part.",
)
SKIPS_WORK = Code(
    "skips-work",
    Severity.WARNING,
    "Work is cached by tensor identity. The benchmark repeats its tensors and the ranked run "
    "does not, so the ranked time will be slower.",
    "Do the work in every call, and make it cheaper.",
)
FAKE_REPORT = Code(
    "fake-report",
    Severity.WARNING,
    "The submission prints lines that look like the leaderboard's report. Kettle ignores them.",
    "Remove them: they fool scripts that parse the board's reply, and KernelGuard may object.",
)
LOCAL_ONLY = Code(
    "local-only",
    Severity.NOTE,
    "The target names a GPU that its board lacks, so the upload rules were skipped.",
    "Nothing, unless you meant to upload it: then remove `gpu`.",
)
NOT_TIMED = Code(
    "not-timed",
    Severity.NOTE,
    "There is no GPU, or something other than the submission's own kernel did part of the work.",
    "Upload it in benchmark mode for a time.",
)
OTHER_TRITON = Code(
    "other-triton",
    Severity.NOTE,
    "This machine's Triton is not the board's, so registers, spills and times may differ there.",
    "For the board's figures, install torch 2.10 for the AMD boards and 2.12 for the NVIDIA ones.",
)
UNKNOWN_EVALUATOR = Code(
    "unknown-evaluator",
    Severity.NOTE,
    "The folder's eval.py is not one that Kettle knows, so the rules of most boards were applied.",
    "Read it for rules of its own, such as batches of calls or a CUDA graph.",
)
RACES_NOT_CHECKED = Code(
    "races-not-checked",
    Severity.NOTE,
    "The results were right on the GPU, but a CPU cannot run the kernel to look for races.",
    "Run it under compute-sanitizer, or on a smaller `--case` if size is the cause.",
)
