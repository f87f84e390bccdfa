"""One module per dataset format, each with a `FORMAT`. Modules with a leading underscore are helpers."""
