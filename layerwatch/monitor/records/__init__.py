"""Defines each record that goes on a topic, once, for its writer and its readers.

Readers check a record against its definition with msgspec, and ignore fields that they do not know.
A field that a released version did not write must be optional.
"""
