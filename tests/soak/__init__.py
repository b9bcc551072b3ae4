"""`make soak`: faults at random points under traffic, checked against a model (docs/faults.md).

`steps` draws an operation and its faults from the seed. `world` carries operations out and notes
them in the `model`. Each sandbox runs `agent`, whose requests `upstream` judges by that model.
`checks` says what must hold after each step, and `machine` sees processes and the disk.
"""
