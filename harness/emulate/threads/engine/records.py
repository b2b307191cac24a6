"""The enums and structs of kernel.h and launch.h, for Python."""

from ctypes import POINTER, Structure, c_char_p, c_int64, c_uint64, c_void_p
from enum import IntEnum, auto

ARRAY_SHIFT, RANK_SHIFT, SHARED_WINDOW, CLUSTER_BARRIER = 18, 24, 1 << 60, 16
FORGOTTEN_BLOCK = (1 << 28) - 1
"""No launch has a block of this number, or of a higher one."""
TENSOR_WINDOW, AGENT_SHIFT = 1 << 61, 28


class Agent(IntEnum):
    THREAD = 0
    MBARRIER = auto()
    TENSOR_CORE = auto()


class Access(IntEnum):
    READ = 0
    WRITE = auto()
    SAME_WRITE = auto()
    STRONG_READ = auto()
    STRONG_WRITE = auto()
    REDUCE = auto()
    UPDATE = auto()


class Scope(IntEnum):
    BLOCK = 0
    CLUSTER = auto()
    GPU = auto()


class Space(IntEnum):
    GENERIC = 0
    GLOBAL = auto()
    SHARED = auto()
    CONSTANT = auto()
    HOST = auto()


class Effect(IntEnum):
    COMPARES = 0
    COMBINES = auto()
    REPLACES = auto()


class FaultKind(IntEnum):
    NEAR_READ = 0
    FAR_READ = auto()
    NEAR_WRITE = auto()
    FAR_WRITE = auto()
    STRAY_LOCAL_WRITE = auto()
    WRONG_SPACE = auto()
    ENDED_BLOCK = auto()
    MISALIGNED = auto()
    UNSET_READ = auto()
    ABSENT_LANE = auto()
    OUTSIDE_MASK = auto()
    RACE = auto()
    TURNS = auto()
    EARLY_EXIT = auto()
    LOCKSTEP = auto()
    DIVERGENT_BARRIER = auto()
    DIVERGENT_LANES = auto()
    PARTIAL_WARP = auto()
    SUM_BEFORE_WAIT = auto()
    STUCK_AT_BARRIER = auto()
    WAITS_FOREVER = auto()
    NO_MBARRIER = auto()
    OVERWRITTEN_MBARRIER = auto()
    EXTRA_ARRIVAL = auto()
    STUCK_AT_MBARRIER = auto()
    UNFENCED = auto()
    OTHER_SWIZZLE = auto()
    FOREIGN_COLUMNS = auto()
    READ_BEFORE_WAIT = auto()
    WRITE_BEFORE_WAIT = auto()
    ILLEGAL = auto()
    TRAP = auto()
    UNMODELLED = auto()
    NO_MEMORY = auto()


def _words(names: str) -> list[tuple[str, type[c_uint64]]]:
    return [(name, c_uint64) for name in names.split()]


class Extent(Structure):
    _fields_ = _words("start end")


class Span(Structure):
    _fields_ = (
        *_words("address bytes space"),
        ("reads", Extent),
        ("writes", Extent),
        *_words("was_unset"),
    )


class SiteFacts(Structure):
    _fields_ = _words(
        "rank space scope acquires releases uses_result operation is_in_pure_wait is_asynchronous"
        " is_held_back steers_loop is_read_only is_loose effect"
    )


class Settings(Structure):
    _fields_ = (
        ("entry", c_void_p),
        ("capability", c_uint64),
        ("arguments", POINTER(c_void_p)),
        ("spans", POINTER(Span)),
        ("sites", POINTER(SiteFacts)),
        *_words("span_count site_count"),
        *((name, c_uint64 * 3) for name in ("grid", "block", "cluster")),
        *_words("dynamic_shared grid_workspace resident_blocks warp_size far_bytes garbage"),
        *_words("order is_amd is_trusted prints multiprocessors overlaps_last is_late seed"),
    )


class Accessor(Structure):
    """`Party` in launch.h."""

    _fields_ = _words("site block thread access")


class Fault(Structure):
    _fields_ = (
        *_words("kind address"),
        ("party", Accessor),
        ("other", Accessor),
        ("figures", c_int64 * 4),
        ("reason", c_char_p),
    )
