"""Learns what is normal, and scores each step by how far it lies from that."""
