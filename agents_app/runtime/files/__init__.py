"""Files in `STORAGE`.

A file's bytes are committed to its own row, with the row that refers to it, and uploaded afterwards.
So the storage is never written in a transaction, and never holds a file that no row knows of.
"""
