"""Relation heads: `base.RelationHead` is the interface, and `registry` maps names to implementations."""
