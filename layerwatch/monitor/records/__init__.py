"""Defines each record that goes on a topic, once, for its writer and its readers."""
