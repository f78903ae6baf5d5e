"""Finds room for whole gangs before the stock scheduler sees any of their pods.

`capacity` knows what is taken, `demands` asks the planner, `seating` reserves what it grants, and `loop`
runs one round at a time, so that no room is granted twice. Releasing the pods is a decision like any other.
"""
