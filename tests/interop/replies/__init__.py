"""The same requests to Apache Kafka and to ringroad, with the replies compared."""
