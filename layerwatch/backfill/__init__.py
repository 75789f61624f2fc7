"""Scores files of past texts: to JSON Lines, or to a folder of Parquet parts that survives a kill.

`planning.py` reads the inputs once into the folder, as unscored parts. One of the `engines.py` scores each,
and `job.py` writes them in order. So only the process that holds the folder's lock ever writes to it.
"""
