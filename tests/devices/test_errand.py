import os
import time

from gpuhealth.core.child import Child, Undead
from gpuhealth.devices.errand import Errand


def test_one_who_waits_can_send_again_though_the_last_child_is_slow_to_leave(monkeypatch):
    leave = os._exit
    monkeypatch.setattr(os, "_exit", lambda status: time.sleep(0.3) or leave(status))
    monkeypatch.setattr(Child, "_kill", lambda _: None)  # as on a busy host, where it waits for a core
    errand, answers = Errand("double", lambda number: 2 * number, 60, Undead()), []
    for number in (1, 2):
        errand.send(number)
        answers.append(errand.collect(wait=True) and errand.answer)
    assert answers == [2, 4]
