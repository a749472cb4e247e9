"""Interfaces that let programs written for other tools run on Treadle.

The `Service` and most of the routes have the methods and shapes of decentral-service, where a task is a type and one
value. Two listings have the shapes of dataminer. All of them are adapters over an `App`, and none calls an engine.
"""
