"""Kept here, not read from the metadata, because a job runs this package without installing it."""

VERSION = "0.2.0.dev0"
