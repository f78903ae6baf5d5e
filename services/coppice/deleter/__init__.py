"""The deleter: cascades, victims and the sweeper. It knows owners and dependents, not gangs."""
