"""The audit trail: who changed what, and from which value to which. Its admin page is in `berth.admin`."""
