"""The audit trail: who changed what, and from which value to which. django-auditlog finds the differences."""
