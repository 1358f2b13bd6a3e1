"""Describes a flight as drci_recorder recorded it, independently of any re-run."""
