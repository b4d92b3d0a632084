"""Sources for streambnc (files, Kafka, Spark) and the loop that learns from them."""
