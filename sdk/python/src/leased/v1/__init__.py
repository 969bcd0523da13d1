"""The generated messages and stubs of the whole API, package leased.v1."""
