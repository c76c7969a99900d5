"""What operators are declared with: base classes, the types of keys, and pieces of TE."""
