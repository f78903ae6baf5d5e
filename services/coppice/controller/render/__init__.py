"""The objects that Coppice writes, as plain dicts. Pure."""
