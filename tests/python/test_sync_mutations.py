"""The first inputs of `make fuzz FUZZ=syncs`."""

from tests.fuzz import syncs


def test_a_mutated_sync_is_refused_or_exact():
    refused = list(syncs.refusals(range(400)))
    assert 200 < sum(refused) < 400
