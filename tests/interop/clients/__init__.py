"""Other people's clients and Kafka's own tools, run against ringroad."""
