"""The command line: one module a command. Each imports torch and Kafka only once it runs."""
