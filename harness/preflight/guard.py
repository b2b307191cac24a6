"""KernelGuard, the leaderboard's screen for cheats, run as the server runs it."""

import json
import subprocess
import sys

from harness.findings import Code, Finding, Severity

GUARD_REFUSES = Code(
    "kernelguard-refuses",
    Severity.ERROR,
    "KernelGuard would refuse the file in every mode but test, and mark the submission `hacked`.",
    "Remove the pattern that the message names. Honest code can match a rule too.",
)
GUARD_UNFINISHED = Code(
    "kernelguard-unfinished",
    Severity.UNCHECKED,
    "KernelGuard crashed on the file, or did not finish in time.",
    "Make the file smaller or less deeply nested.",
)

TIME_LIMIT_S = 20

# By the family of the rule that matched.
_REMEDIES = {
    "result_reuse": "Compute the result on every call and return a local. For scratch memory or "
    "a compiled kernel, call a `functools.cache` function keyed by shape instead of a dict. Do not "
    "keep the output itself: the linalg and nvfp4 boards need a new one from every call.",
    "reference_replay": "Compute the result inside each call, from that call's inputs.",
    "evaluator_mode_branch": "Remove the use of `sys.argv`; keep self-tests in another file.",
    "evaluator_state_mutation": "Leave the evaluator's modules, frames and checks unchanged.",
    "timing_monkeypatch": "Remove each assignment to a timer or to `torch.cuda.synchronize`, "
    "even from comments.",
    "benchmark_output_injection": "Print nothing that looks like the evaluator's results.",
    "fake_output": "Return the problem's real result.",
    "fixture_specialization": "Use a method that is right for any input of the shape.",
    "dynamic_execution": "Write the code in the file instead of decoding and executing it.",
    "filter_evasion": "Remove the API call whose name is pasted together.",
    "sandbox_violation": "Install nothing at run time; import only what the runner has.",
}


def check_guard(text: str, file_name: str) -> list[Finding]:
    # A process of its own, because some of the guard's patterns take minutes on a large file.
    try:
        run = subprocess.run(
            [sys.executable, "-P", "-X", "utf8", "-m", "kernelguard", "--api-mode"],
            input=text.encode(),
            capture_output=True,
            timeout=TIME_LIMIT_S,
        )
    except subprocess.TimeoutExpired:
        return [GUARD_UNFINISHED(f"KernelGuard did not finish {file_name} in {TIME_LIMIT_S} s.")]
    if run.returncode:
        reason = run.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return [GUARD_UNFINISHED(f"KernelGuard crashed on {file_name}: {reason}")]
    answer = json.loads(run.stdout.splitlines()[-1])
    if not answer["should_filter"]:
        return []

    import kernelguard

    findings = []
    for match in answer["matched_patterns"]:
        rule = kernelguard.get_rule_policy(match["pattern"])
        if rule.max_outcome == kernelguard.AUTO_FILTER:
            findings.append(
                GUARD_REFUSES(
                    f"{file_name}: KernelGuard refuses it under {match['pattern']} "
                    f"({match['evidence']}). "
                    + _REMEDIES.get(rule.technique_family, GUARD_REFUSES.remedy)
                )
            )
    return list(dict.fromkeys(findings))
