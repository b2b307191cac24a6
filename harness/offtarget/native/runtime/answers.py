"""What becomes of an error in a call that native code makes, through which none can pass."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness import trace
from harness.code.tools import ToolFailed
from harness.emulate.threads.captures import NOT_CAPTURED, CaptureError
from harness.offtarget import launch, work
from harness.offtarget.native import codes
from harness.offtarget.native.runtime.signatures import Refused, Status


@contextmanager
def as_the_runtime() -> Iterator[None]:
    """Give the GPU's refusals as `Refused`, and report what this machine cannot do."""
    try:
        yield
    except CaptureError as error:
        place = work.place_of_task()
        raise Refused(Status(error.misuse), NOT_CAPTURED(f"{place}: {error}.", place)) from None
    except NotImplementedError as gap:
        place = work.place_of_task()
        finding = codes.not_run(f"at {place} it uses {gap}, which needs a GPU", place=place)
        # One product can take a dozen calls of a library, and the first says enough.
        if all(known.code != finding.code for known in trace.current.findings):
            trace.report(finding)
        launch.note_skipped()
    except (codes.BuildError, ToolFailed, OSError) as error:
        launch.abandon(codes.not_run(f"its code did not build for the CPU. {str(error)[-600:]}"))
