"""All forms of PTX's instructions that the engine has. Any other is `unchecked` by its opcode."""

from functools import cache

from harness.code.ptx import Instruction
from harness.emulate.threads.ptx import (
    comparisons,
    control,
    conversions,
    floats,
    integers,
    matrices,
    mbarriers,
    memory,
    sync,
    tcgen05,
    tma,
    warp,
    wgmma,
)
from harness.emulate.threads.ptx.forms import Form

ON_REGISTERS = [*integers.FORMS, *floats.FORMS, *comparisons.FORMS, *conversions.FORMS]
_OTHERS = (memory, warp, sync, control, matrices, wgmma, mbarriers, tma, tcgen05)
FORMS = [*ON_REGISTERS, *(form for family in _OTHERS for form in family.FORMS)]


def form_of(instruction: Instruction) -> Form | None:
    fitting = _forms_with(instruction.opcode)
    return next((form for form in fitting if form.takes_operands(instruction.operands)), None)


@cache
def _forms_with(opcode: str) -> list[Form]:
    name = opcode.partition(".")[0]
    return [form for form in FORMS if form.name == name and form.takes_opcode(opcode)]
