"""Works out device types, shared cards and rings from the stored nodes."""
