"""Defines and loads the config file."""
