"""Random small clusters, judged by `oracle`."""

from tests.planner.placement import oracle


def test_no_placement_breaks_a_rule_and_few_are_missed():
    outcomes = oracle.survey(2000)
    print(oracle.summary(outcomes))
    assert outcomes["placed"] > 2000
    assert outcomes["impossible"] > 1000
    assert outcomes["missed"] <= outcomes["placed"] / 500
