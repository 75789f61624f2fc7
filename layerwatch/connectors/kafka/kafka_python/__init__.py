"""The client interfaces on kafka-python."""
