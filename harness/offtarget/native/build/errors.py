"""Read a compiler's log: where it stops, and whether the board's compiler would stop there too."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from harness import trace
from harness.findings import Place
from harness.offtarget import cutlass_headers
from harness.offtarget.compat import release_of
from harness.offtarget.native.build.lines import Line, place_in_file, place_of, text_of
from harness.offtarget.native.build.tools import cuda_library_headers
from harness.offtarget.native.build.units import Unit
from harness.offtarget.native.codes import BuildError, compile_error, not_compiled
from harness.runners import image_of

_ERROR = re.compile(
    r"^(?! )(?:(?P<file>[^\s(:]+)[(:](?P<line>\d+)[):\d]*: )?"
    r".*?\b(?:error|fatal)[ #\d-]*D?: (?P<reason>.*)",
    re.MULTILINE | re.IGNORECASE,
)
_MENTION = re.compile(r"^([^\s:]+):(\d+):\d+: +(?:note|required from)|at line (\d+) of (\S+)", re.M)
_THIS_MACHINE = re.compile(
    r"file not found|No such file|No space left|out of memory|Killed|signal \d|Could not open"
    r"|unsupported GNU version|nvcc cannot find|Failed to preprocess|unable to (open|execute|make)"
    r"|internal (compiler )?error|Internal|terminated program",
)
_MISSING = re.compile(r"(\S+): No such file|'(.+)' file not found")
_TORCH_LACKS = re.compile(r"\b(at|c10|torch)\b.*no member|(no|not a) member.*\b(at|c10|torch)\b")
_UNDECLARED = re.compile(
    r"is undefined|undeclared|not (been )?declared|not name a type|unknown type"
)
_LIBRARYS_NAME = re.compile(r"[\w ]*[^\w ]((cu(?:blas|solver|sparse|fft|rand)|nvtx)\w+)", re.I)
"""The first name in quotes, if it has a library's prefix."""
_NEWER_NAMES = Path(__file__).with_name("newer_names.txt")
_IN_A_KNOWN_LIBRARY = re.compile(r"cu(blas|solver)(?!dx)", re.I)
_PAST_ANY_HEADER = re.compile(r"local memory|Unsupported gpu architecture|Unknown option")


def placed(error: BuildError, *places: Place | None, sought: str = "") -> BuildError:
    """Return the error with the lines that it names, and any file that was not found."""
    return BuildError(replace(error.finding, places=tuple(filter(None, places)), sought=sought))


@dataclass
class Rejected(Exception):
    """A compiler's refusal of a unit. The thread that knows the submission's file explains it."""

    unit: Unit
    compiler: str
    log: str
    doubt: str = ""
    """Why the board's compiler may take the unit, whatever the log says."""
    line: Line | None = None
    library_is_sound: bool = False
    """The header in which it stops compiles without the unit's macros and flags."""

    @property
    def reason(self) -> str:
        error = _ERROR.search(self.log)
        return error["reason"].strip() if error else self.log.strip()[-300:]

    def explained(self) -> BuildError:
        line = self.line or self.own_line()
        code = f" at `{text_of(self.unit, line)[:120]}`" if line else ""
        place = place_of(self.unit, line)
        is_elsewhere = line and not place_in_file(self.unit, line)
        own = f" (line {line[1]} of {line[0]})" if line and is_elsewhere else ""
        message = f"{place}{own}: {self.compiler} stops{code}: {self.reason}"
        if doubt := self.doubt or self._doubt():
            missing = _MISSING.search(self.reason)
            doubted = not_compiled(f"{message.rstrip('.')}. {doubt}")
            return placed(doubted, place, sought=missing[1] or missing[2] if missing else "")
        return placed(compile_error(message), place)

    def is_in_own_file(self) -> bool:
        error = _ERROR.search(self.log)
        return bool(error and self.unit.own_file(error["file"] or ""))

    def is_in_a_library(self) -> bool:
        """Whether it stops in another's header, with no line of the unit's to blame."""
        error = _ERROR.search(self.log)
        is_elsewhere = bool(error and error["file"]) and not (self.line or self.own_line())
        return is_elsewhere and not _THIS_MACHINE.search(self.reason)

    def is_past_any_header(self) -> bool:
        """Whether the error would be the same whichever of torch's headers were used."""
        if _MISSING.search(self.reason):
            return self.is_in_own_file()
        return self.compiler == "ptxas" or bool(_PAST_ANY_HEADER.search(self.reason))

    def is_borne_out_by(self, other: object) -> bool:
        """Whether another pass stops at the same place. Compilers may differ by a line."""
        if not (isinstance(other, Rejected) and other is not self and other.unit == self.unit):
            return False
        mine, theirs = self.own_line(), other.own_line()
        return bool(mine and theirs and mine[0] == theirs[0] and abs(mine[1] - theirs[1]) <= 1)

    def own_line(self) -> Line | None:
        """Return the first error's line, or the unit's line that led to it inside a header."""
        if not (error := _ERROR.search(self.log)):
            return None
        places = [(error["file"] or "", error["line"])]
        places += [(a or d, b or c) for a, b, c, d in _MENTION.findall(self.log)]
        own = [(name, int(line)) for file, line in places if (name := self.unit.own_file(file))]
        return own[0] if own else None

    def _library_that_lacks_a_name(self) -> str | None:
        """Name the library whose headers lack the undeclared name, if the board's may have it."""
        if not (_UNDECLARED.search(self.reason) and (named := _LIBRARYS_NAME.match(self.reason))):
            return None
        name, library = named[1], named[2].lower()
        headers = [x for folder in cuda_library_headers() for x in folder.glob(f"{library}*.h")]
        word = re.compile(rf"\b{name}\b".encode())
        if any(word.search(header.read_bytes()) for header in headers):
            return None
        is_known = headers and _IN_A_KNOWN_LIBRARY.match(name)
        return None if is_known and name not in _NEWER_NAMES.read_text().split() else library

    def _doubt(self) -> str:
        if (
            self.unit.uses_cutlass
            and cutlass_headers.installed_release() != cutlass_headers.RELEASE
        ):
            return f"Get the board's CUTLASS {cutlass_headers.RELEASE}: `kettle install-cutlass`."
        is_unexplained = self.is_in_a_library() and not self.library_is_sound
        if is_unexplained or not _ERROR.search(self.log) or _THIS_MACHINE.search(self.reason):
            return "The board may have what this machine lacks."
        ours, boards = release_of(torch.__version__), image_of(trace.mode.gpu).versions["torch"]
        if _TORCH_LACKS.search(self.reason) and ours != boards:
            return f"The board's torch is {boards or 'another'}, which may have it."
        if library := self._library_that_lacks_a_name():
            return f"The {library} headers here came with torch, and the board's may have it."
        # A newer torch asks for a newer standard.
        is_newer = not boards or torch.__version__ >= f"{boards}.99"
        if is_newer and self.is_in_a_library() and "-std=c++17" in self.unit.flags:
            return f"The board's torch is {boards or 'another'}, which may take it."
        return ""
