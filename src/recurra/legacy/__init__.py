"""What only the files of earlier releases need. It is frozen, and nothing here is fitted."""
