"""The judge of `make chaos` sees each broken promise, and nothing in a history that keeps them."""

import pytest

KILLED = ["start a 1 0"]
FINISHED = ["start a 1 0", "done a 1 1"]
UNEXPLAINED = "repeated with no fault to explain it"


@pytest.fixture
def history():
    # The import defines the chaos app's tasks and schedule, which no other test must meet.
    from chaos.ledger import Fault, Ledger

    def make(events, *faults):
        ledger = Ledger()
        ledger.read(events)
        ledger.faults += [Fault(*fault) for fault in faults]
        return ledger

    return make


def replay(at):
    return [f"start a 2 {at}", f"done a 2 {at + 1}"]


def ran(keys):
    return [line for key in keys for line in (f"start {key} 1 1", f"done {key} 1 2")]


@pytest.mark.parametrize("leases", [False, True])
def test_a_clean_history_has_no_violation(history, leases):
    ticks = ["tick 5/x 1 5", "tick 5/x 2 6", "tick 6/y 1 6"]
    ledger = history([*KILLED, *replay(1.5), *ticks], ("kill", 1, 1, 1))
    ledger.answered("good", 202)
    ledger.answered("bad", 503)
    ledger.read(ran(ledger.acknowledged))
    assert ledger.violations(leases=leases) == {}
    assert (ledger.kills, ledger.recoveries()) == (1, [(0.5, 1)])


@pytest.mark.parametrize("events", [[], ["start r/0 1 1"], ["start r/0 1 1", "stop r/0 1 2"]])
def test_an_acknowledged_job_that_never_finished_is_lost(history, events):
    ledger = history(events)
    ledger.answered("r", 399)
    ledger.read(ran(ledger.acknowledged[1:]))
    assert ledger.violations(leases=True) == {"lost": ["r/0"]}


def test_a_job_of_a_failed_request_must_not_even_start(history):
    ledger = history(["start r/1 1 1"])
    ledger.answered("r", 400)
    assert ledger.violations(leases=True) == {"ran although the request failed": ["r/1"]}


def test_a_tick_must_make_one_job(history):
    ledger = history(["tick 5/x 1 5", "tick 5/y 2 5"])
    assert ledger.violations(leases=True) == {"ticks with two jobs": ["5"]}


@pytest.mark.parametrize(
    "faults",
    [[], [("kill", 3, 1, 1)], [("cut", None, -2, -1)], [("cut", None, 4, 5)]],
    ids=["none", "another process", "before", "after"],
)
def test_a_repeat_needs_a_fault_in_its_process_and_its_time(history, faults):
    ledger = history([*FINISHED, *replay(2)], *faults)
    assert ledger.violations(leases=True) == {UNEXPLAINED: ["a"]}


@pytest.mark.parametrize("fault", [("freeze", 1, 0.5, 1.5), ("cut", None, 0.5, 1.5)])
def test_a_live_process_may_lose_a_job_only_with_a_lease(history, fault):
    ledger = history([*FINISHED, *replay(2)], fault)
    assert ledger.violations(leases=True) == {}
    assert ledger.violations(leases=False) == {UNEXPLAINED: ["a"]}


def test_attempts_may_overlap_only_with_leases(history):
    ledger = history([*FINISHED, *replay(0.5)], ("terminate", 1, 0.2, 1))
    assert ledger.violations(leases=True) == {}
    assert ledger.violations(leases=False) == {"overlapped": ["a"]}


@pytest.mark.parametrize(("leases", "limit"), [(False, 1), (True, 10)])
def test_recovery_from_a_kill_has_a_time_limit(history, leases, limit):
    def violations(seconds, *faults):
        ledger = history([*KILLED, *replay(1 + seconds)], ("kill", 1, 1, 1), *faults)
        return ledger.violations(leases=leases)

    assert violations(limit) == {}
    assert violations(limit + 0.5) == {"recovered late": [limit + 0.5]}
    assert violations(limit + 0.5, ("cut", None, 1, 2)) == {}


def test_a_job_that_met_two_deaths_has_the_time_of_two_recoveries(history):
    def violations(seconds):
        again = [f"start a 2 {1 + seconds} 2", f"done a 2 {2 + seconds}"]
        return history([*KILLED, *again], ("kill", 1, 1, 1)).violations(leases=True)

    assert violations(20) == {}
    assert violations(21) == {"recovered late": [21]}
