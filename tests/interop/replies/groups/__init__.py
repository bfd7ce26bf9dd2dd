"""The requests of groups. They share __consumer_offsets, which no other scenario has."""
