"""The data types that all packages exchange."""
