"""The general belief network, in which the class is a node like any other (Pickens, 2019).

A node is a column of `Rows`: the class, then the features in the order of their names. pgmpy iterates
over sets of nodes, and sets of small integers have the same order under every hash seed.
"""
