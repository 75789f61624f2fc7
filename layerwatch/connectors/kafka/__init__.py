"""Reads and writes Kafka, through either client library."""
