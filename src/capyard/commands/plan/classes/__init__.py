"""What a plan adds for a Cluster that is made from a class. The simulation still decides what happens to Machines.

`renders` renders the topology before and after the change. From that, `reasons` tells which patch and field replace a
Machine, and `twins` which clusters need no simulation of their own.
"""
