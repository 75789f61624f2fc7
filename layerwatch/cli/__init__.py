"""One module a command. Each imports torch and Kafka only once it runs, so that --help is quick."""
