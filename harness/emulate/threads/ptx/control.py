"""PTX's branches, calls and ends."""

from harness.code.ptx.operands import Arguments, Name, names_in
from harness.emulate.threads.program import Unmodelled
from harness.emulate.threads.ptx.forms import Form, Operation

ENDS_BLOCK = ("bra", "brx", "ret", "exit", "trap")


def _call(it: Operation) -> str:
    callee = next(operand for operand in it.operands if isinstance(operand, Name))
    lists = [operand for operand in it.operands if isinstance(operand, Arguments)]
    passed = [it.context.bits(Name(name), "b64") for group in lists for name in names_in(group)]
    if callee.text == "vprintf":
        text, values = (f"read<u64>((void*){buffer}, 0)" for buffer in passed[-2:])
        return f"kettle_print({text}, {values}, {it.site()});"
    if callee.text == "__assertfail":
        return f"kettle_stop(TRAP, {it.site()});"
    if not (function := it.context.function(callee)):
        raise Unmodelled(f"a call of {'a pointer' if callee.text[0] == '%' else callee.text}")
    buffers = "".join(f"(void*){buffer}, " for buffer in passed)
    return f"void* passed[] = {{{buffers}nullptr}}; {function}(passed);"


def _switch(it: Operation) -> str:
    jumps = enumerate(it.context.jumps(it.operands[1]))
    return f"switch (u32({it.at(0)})) {{ {' '.join(f'case {x}: {jump}' for x, jump in jumps)} }}"


FORMS = [
    Form("bra.uni?", "a", lambda it: it.context.jumps(it.operands[0])[0]),
    Form("brx.idx.uni?", "a a", _switch),
    Form("call.uni?", "c c? c? c?", _call),
    Form("ret.uni?", "", lambda _: "return;"),
    Form("exit", "", lambda _: "kettle_exit();"),
    Form("trap", "", lambda it: f"kettle_stop(TRAP, {it.site()});"),
]
