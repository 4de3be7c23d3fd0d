"""Was it the node or my code?"""

from typing import Literal

from gpuhealth.store.job_summary import LaterTest, Run

Answer = Literal["hardware", "application", "no evidence", "unknown"]

_SLACK_SECONDS = 15
_STALE_SECONDS = 300  # a running job is stored every minute
# How long after a job a failed test still blames its GPU. Wrong results go unnoticed until someone looks.
_REACH_SECONDS = 3600
_REACH_OF_WRONG_RESULTS_SECONDS = 3 * 86400
_WRONG_RESULTS = ("sdc.", "memory.", "replay.", "allreduce.wrong", "pcie.corrupt", "link.corrupt")


def is_stale(run: Run, now: float) -> bool:
    return run.ended is None and now - run.updated > _STALE_SECONDS


def _blames_the_gpu(test: LaterTest, run: Run) -> bool:
    reach = _REACH_OF_WRONG_RESULTS_SECONDS if test.finding.startswith(_WRONG_RESULTS) else _REACH_SECONDS
    return test.outcome == "confirmed" and test.time - run.end <= reach


def _doubt(run: Run, now: float) -> str:
    """Why finding nothing proves nothing."""
    if any(each.outcome == "pending" for each in run.later_tests):
        return "A user's test of one of its GPUs did not pass, and root's own test is pending."
    if any(each.finding.startswith(_WRONG_RESULTS) for each in run.later_tests):
        return "One of its GPUs gave wrong results days later, and may have been sound until then."
    if any(each.role == "unclear" for each in run.faults):
        return "Something on record may or may not bear on this job."
    if run.ended_by == "reboot":
        return "The node restarted while the job was running, and nothing on record says why."
    if run.ended_by == "lost" or is_stale(run, now):
        return "Nothing was watching when the job ended, or it is running unwatched."
    if not run.watched_seconds and not run.log_read_until:
        return "No agent watched this job."
    if run.seconds - run.watched_seconds > max(_SLACK_SECONDS, run.seconds / 2):
        return "The agent watched less than half of this job."
    if run.log_read_until < run.end - _SLACK_SECONDS:
        return "The agent did not read the kernel log for all of this job."
    return ""


def answer(run: Run, now: float) -> tuple[Answer, str]:
    """With a sentence that says why. A failure of the hardware explains a job's faults too."""
    if run.refused:
        return "hardware", f"The node turned the job away: {run.refused.rstrip('.')}."
    if failures := [each for each in run.faults if each.role == "hardware"]:
        ids = ", ".join(dict.fromkeys(each.id for each in failures))
        if any(each.last_seen >= run.started and each.first_seen >= run.started for each in failures):
            return "hardware", f"The hardware failed while the job ran ({ids})."
        return "hardware", f"A failure from before the job was still open while it ran ({ids})."
    if later := ", ".join(dict.fromkeys(x.finding for x in run.later_tests if _blames_the_gpu(x, run))):
        return "hardware", f"One of its GPUs failed a test soon afterwards ({later})."
    if own := ", ".join(dict.fromkeys(each.id for each in run.faults if each.role == "application")):
        return (
            "application",
            f"The job made a fault of its own ({own}), and no hardware failure is on record.",
        )
    if doubt := _doubt(run, now):
        return "unknown", doubt
    return "no evidence", "Neither a hardware failure nor a fault of the job's was seen."
